// Text as bytes, in no locale.
#pragma once

#include <charconv>
#include <concepts>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace space {

namespace detail {
template <typename Part>
void append(std::string& out, const Part& part) {
  if constexpr (std::same_as<Part, char>) {
    out += part;
  } else if constexpr (std::is_arithmetic_v<Part>) {
    out += std::to_string(part);
  } else if constexpr (std::same_as<Part, std::filesystem::path>) {
    out += part.native();
  } else {
    out += std::string_view(part);
  }
}
}  // namespace detail

// Joins text, numbers and paths.
template <typename... Parts>
std::string concat(const Parts&... parts) {
  std::string out;
  (detail::append(out, parts), ...);
  return out;
}

// The number that the whole of `text` spells, if it fits.
template <std::integral Number>
std::optional<Number> parse_integer(std::string_view text, int base = 10) {
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base);
  if (error != std::errc{} || end != text.end()) return std::nullopt;
  return number;
}

// Empty pieces are kept. The pieces point into `text`.
std::vector<std::string_view> split(std::string_view text, char separator);
std::string join(const std::vector<std::string>& pieces, std::string_view separator);
std::string_view trim(std::string_view text);
std::string to_lower(std::string_view text);
std::string to_hex(std::string_view bytes);

// Replaces each byte that is not part of valid UTF-8 with U+FFFD.
std::string to_valid_utf8(std::string_view bytes);

// For a terminal or a log: control characters are spelled out, so that foreign text stays text.
std::string printable(std::string_view text);

// Some editors save one at the start of a file.
inline std::string_view without_byte_order_mark(std::string_view text) {
  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  return text.starts_with(kMark) ? text.substr(kMark.size()) : text;
}

}  // namespace space
