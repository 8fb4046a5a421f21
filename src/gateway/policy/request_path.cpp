#include "gateway/policy/request_path.h"

#include <algorithm>

#include "base/text.h"

namespace space::gateway {
namespace {

// Also decodes the escapes that decoding makes, as a chain of servers would.
std::string decode_fully(std::string_view path) {
  std::string decoded;
  for (const char c : path) {
    decoded += c;
    while (decoded.size() >= 3 && decoded[decoded.size() - 3] == '%') {
      const auto byte = parse_integer<uint8_t>(std::string_view(decoded).substr(decoded.size() - 2), 16);
      if (!byte) break;
      decoded.replace(decoded.size() - 3, 3, 1, static_cast<char>(*byte));
    }
  }
  return decoded;
}

std::string loosest_reading(std::string_view path) {
  std::string decoded = to_lower(decode_fully(path));
  std::ranges::replace(decoded, '\\', '/');
  std::string reading;
  for (std::string_view segment : split(decoded, '/')) {
    segment = trim(segment.substr(0, segment.find_first_of(std::string_view(";?#\0", 4))));
    if (!segment.empty() && segment != ".") reading += concat('/', segment);
  }
  return reading;
}

bool is_below(std::string_view path, std::string_view prefix) {
  return path.starts_with(prefix) &&
         (prefix.ends_with('/') || path.size() == prefix.size() || path[prefix.size()] == '/');
}

}  // namespace

RequestPath::RequestPath(std::string_view target)
    : text_(target.substr(0, target.find('?'))),
      loosest_(loosest_reading(text_)),
      climbs_(concat(loosest_, '/').contains("/../")) {}

bool RequestPath::is_surely_below(std::string_view prefix) const {
  return prefix == "/" || (!climbs_ && is_below(text_, prefix));
}

bool RequestPath::may_be_below(std::string_view prefix) const {
  return climbs_ || is_below(loosest_, loosest_reading(prefix));
}

}  // namespace space::gateway
