#include "base/text.h"

#include <algorithm>
#include <boost/locale/utf.hpp>

namespace space {

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (size_t end = text.find(separator); end != std::string_view::npos; end = text.find(separator)) {
    pieces.push_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  pieces.push_back(text);
  return pieces;
}

std::string join(const std::vector<std::string>& pieces, std::string_view separator) {
  std::string out;
  for (const std::string& piece : pieces) {
    if (&piece != pieces.data()) out += separator;
    out += piece;
  }
  return out;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::string to_lower(std::string_view text) {
  std::string out(text);
  for (char& c : out) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return out;
}

std::string to_hex(std::string_view bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string out;
  out.reserve(bytes.size() * 2);
  for (const char byte : bytes) {
    out += kDigits[static_cast<unsigned char>(byte) >> 4];
    out += kDigits[byte & 0xf];
  }
  return out;
}

std::string to_valid_utf8(std::string_view bytes) {
  namespace utf = boost::locale::utf;
  std::string out;
  out.reserve(bytes.size());
  const char* copied = bytes.begin();
  const auto is_wide = [](char byte) { return static_cast<unsigned char>(byte) >= 0x80; };
  for (const char* at = copied; (at = std::find_if(at, bytes.end(), is_wide)) != bytes.end();) {
    const char* first = at;
    const utf::code_point point = utf::utf_traits<char>::decode(at, bytes.end());
    if (point != utf::illegal && point != utf::incomplete) continue;
    out.append(copied, first).append("\uFFFD");
    copied = at = first + 1;
  }
  out.append(copied, bytes.end());
  return out;
}

std::string printable(std::string_view text) {
  const std::string valid = to_valid_utf8(text);
  std::string out;
  for (size_t i = 0; i < valid.size(); ++i) {
    const auto byte = static_cast<unsigned char>(valid[i]);
    const bool is_c1_control = byte == 0xc2 && static_cast<unsigned char>(valid[i + 1]) < 0xa0;
    if (is_c1_control) ++i;
    if (is_c1_control || byte < 0x20 || byte == 0x7f) {
      out += concat("\\x", to_hex(valid.substr(i, 1)));
    } else {
      out += valid[i];
    }
  }
  return out;
}

}  // namespace space
