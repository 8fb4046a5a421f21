// Tells from a connection's first bytes what protocol it speaks, and for what name.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>

#include "gateway/policy/rules.h"

namespace space::gateway {

// ECH, and ESNI before it.
inline constexpr std::array<unsigned, 2> kEncryptedNameExtensions{0xfe0d, 0xffce};

// The host in a hello's server_name extension, if it has just one and that is valid.
std::optional<Host> only_server_name(std::string_view data);

class Sniffer {
 public:
  Sniffer();
  ~Sniffer();

  // Takes the stream in pieces that may be cut anywhere. Nothing means that more is needed.
  std::optional<Opening> feed(std::string_view bytes);
  // The best that can be said when no more will come.
  Opening give_up() const;
  // Whether the bytes so far can only be TLS or HTTP, so that the rest is worth a long wait.
  bool is_sure() const { return protocol_ != Protocol::other; }
  const std::string& seen() const { return seen_; }

 private:
  class HelloReader;

  std::optional<Opening> read_request(size_t fresh_from);

  std::string seen_;
  Protocol protocol_ = Protocol::other;
  std::unique_ptr<HelloReader> hello_;
};

}  // namespace space::gateway
