#include "api/json_body.h"

namespace space::api {

size_t parsed_size_of(std::string_view text) {
  constexpr size_t kCopiesOfText = 3;
  constexpr size_t kValueBytes = 96;
  constexpr size_t kObjectBytes = 256;
  size_t bytes = kCopiesOfText * text.size();
  bool is_quoted = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') is_quoted = !is_quoted;
    if (is_quoted && c == '\\') ++at;
    if (is_quoted) continue;
    if (c == ',' || c == ':' || c == '[') bytes += kValueBytes;
    if (c == '{') bytes += kObjectBytes;
  }
  return bytes;
}

Result<json::value> parse_body(http::Exchange& exchange, std::string_view text, http::Shares::Part& memory) {
  memory = TRY(exchange.reserve(http::Memory::parsed, parsed_size_of(text)));
  return parse_json(text);
}

}  // namespace space::api
