// By a pause or a stray byte, a guest can make TLS or HTTP look like some other protocol, in which no name is
// judged. These find it out, before a server has read a name from it.
#pragma once

#include <string>

#include "gateway/policy/rules.h"

namespace space::gateway {

inline constexpr size_t kRecordHeadBytes = 5;
inline constexpr char kHandshakeType = 0x16;

// What a server's first bytes show it to speak.
Protocol protocol_of_reply(std::string_view bytes);

// Reads what the guest sends as the most forgiving web server would.
class Disguise {
 public:
  // Takes the stream in pieces that may be cut anywhere. While it says `other`, none of it has named a host.
  Protocol feed(std::string_view bytes);

 private:
  struct Line {
    size_t words = 0;
    std::string first_word;  // Both in lower case, and cut short.
    std::string last_word;
    bool has_url = false;
  };

  bool starts_tls(char c);
  bool ends_request(char c);

  std::string start_;
  Line line_;
  char previous_ = '\n';
  bool has_path_ = false;
};

}  // namespace space::gateway
