#include "gateway/jailed/disguise.h"

#include <cctype>

namespace space::gateway {
namespace {

constexpr char kAlertType = 0x15;
constexpr size_t kKeptWordBytes = 5;

bool is_blank(char c) {
  return static_cast<uint8_t>(c) <= ' ';
}

// An HTTP/2 server begins with these unasked: settings of six bytes each, with no flags, on stream 0.
bool is_http2_settings(std::string_view bytes) {
  using namespace std::string_view_literals;
  return bytes.size() > 3 && bytes.starts_with("\0\0"sv) && static_cast<uint8_t>(bytes[2]) % 6 == 0 &&
         bytes.substr(3).starts_with("\4\0\0\0\0\0"sv);
}

}  // namespace

Protocol protocol_of_reply(std::string_view bytes) {
  if (bytes.starts_with("HTTP/1.")) return Protocol::http1;
  if (is_http2_settings(bytes)) return Protocol::http2;
  // A record's version and length lie between, and the other protocols' lengths can look like its start.
  const bool server_hello = bytes.size() > kRecordHeadBytes && bytes.starts_with("\x16\3") && bytes[2] >= 1 &&
                            bytes[2] <= 4 && bytes[kRecordHeadBytes] == 2;
  return server_hello ? Protocol::tls : Protocol::other;
}

Protocol Disguise::feed(std::string_view bytes) {
  for (const char c : bytes) {
    if (starts_tls(c)) return Protocol::tls;
    if (ends_request(c)) return Protocol::http1;
    previous_ = c;
  }
  return Protocol::other;
}

// A hello, or a warning, which some servers skip. They take any version below 16.
bool Disguise::starts_tls(char c) {
  if (start_.size() > kRecordHeadBytes) return false;
  start_ += c;
  return start_.size() > kRecordHeadBytes && (start_[0] == kHandshakeType || start_[0] == kAlertType) &&
         static_cast<uint8_t>(start_[1]) < 16 && c == 1;
}

// A host is named by a request line, with or without a version, or by a Host header that follows a path.
bool Disguise::ends_request(char c) {
  if (c == '\n' || c == '\r') {
    const Line line = std::exchange(line_, {});
    return (line.words > 1 && line.last_word == "http/") || (line.words == 2 && line.has_url);
  }
  if (is_blank(c)) return false;
  if (c == ':' && has_path_ && line_.words == 1 && line_.first_word == "host") return true;
  if (is_blank(previous_)) {
    ++line_.words;
    line_.last_word.clear();
  }
  if (line_.last_word.size() < kKeptWordBytes) {
    line_.last_word += static_cast<char>(std::tolower(static_cast<uint8_t>(c)));
    if (line_.words == 1) line_.first_word = line_.last_word;
  }
  has_path_ |= c == '/' || c == '*';
  line_.has_url |= line_.words == 2 && c == '/' && previous_ == ':';
  return false;
}

}  // namespace space::gateway
