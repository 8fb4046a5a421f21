#include "db/postgres/text.h"

#include <bit>
#include <cstdint>

#include "base/text.h"

namespace space::db {
namespace {

// Followed by a byte in hex, or by kWasNul.
constexpr std::string_view kSpelled = "\xEF\xB7\x90";
constexpr std::string_view kWasNul = "--";
constexpr std::string_view kJsonNul = "\\u0000";
constexpr std::string_view kJsonSpace = "\\u0020";

// How many bytes at the start are one character that is stored as it is.
size_t plain_length(std::string_view bytes) {
  const auto first = static_cast<uint8_t>(bytes.front());
  if (first < 0x80) return first == 0 ? 0 : 1;
  const std::string_view character = bytes.substr(0, std::countl_one(first));
  return character != kSpelled && to_valid_utf8(character) == character ? character.size() : 0;
}

}  // namespace

std::string to_postgres_text(std::string_view bytes) {
  std::string text;
  text.reserve(bytes.size());
  while (!bytes.empty()) {
    size_t taken = 1;
    if (bytes.front() == '\\' && bytes.starts_with(kJsonNul)) {
      text.append(kJsonSpace).append(kSpelled).append(kWasNul);
      taken = kJsonNul.size();
    } else if (const size_t length = plain_length(bytes); length > 0) {
      text.append(bytes.substr(0, length));
      taken = length;
    } else {
      text.append(kSpelled).append(to_hex(bytes.substr(0, 1)));
    }
    bytes.remove_prefix(taken);
  }
  return text;
}

std::string from_postgres_text(std::string_view text) {
  std::string bytes;
  for (size_t at = text.find(kSpelled); at != std::string_view::npos; at = text.find(kSpelled)) {
    bytes.append(text.substr(0, at));
    const std::string_view spelling = text.substr(at + kSpelled.size(), 2);
    if (const auto byte = parse_integer<uint8_t>(spelling, 16)) {
      bytes += static_cast<char>(*byte);
    } else if (bytes.ends_with(kJsonSpace)) {
      bytes.replace(bytes.size() - kJsonSpace.size(), kJsonSpace.size(), kJsonNul);
    } else if (bytes.ends_with(' ')) {
      bytes.back() = '\0';  // PostgreSQL has taken the text out of its JSON.
    }
    text.remove_prefix(at + kSpelled.size() + spelling.size());
  }
  return bytes.append(text);
}

}  // namespace space::db
