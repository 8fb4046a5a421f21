// TLS hellos for tests.
#pragma once

#include "gateway/testing.h"

namespace space::testing {

inline std::string sized(size_t length_bytes, std::string_view value) {
  std::string out;
  while (length_bytes-- > 0) out += static_cast<char>(value.size() >> (8 * length_bytes));
  return out.append(value);
}

inline std::string server_names(const gateway::Names& names) {
  std::string list;
  for (const std::string& name : names) list += '\0' + sized(2, name);
  return std::string(2, '\0') + sized(2, sized(2, list));
}

inline std::string client_hello(const std::string& extensions, size_t record_bytes = 16384) {
  const std::string body = concat("\3\3", std::string(33, '\0'), sized(2, "\x13\x01"),
                                  sized(1, std::string(1, '\0')), sized(2, extensions));
  const std::string message = '\1' + sized(3, body);
  std::string records;
  for (size_t at = 0; at < message.size(); at += record_bytes) {
    records += "\x16\3\1" + sized(2, message.substr(at, record_bytes));
  }
  return records;
}

}  // namespace space::testing
