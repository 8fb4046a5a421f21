// The only code that connects to the outside on a guest's behalf. It runs in the server, and trusts no
// gateway: it asks the rules again, resolves the name itself, and checks each address right before connecting
// to it.
#pragma once

#include "gateway/host/resolver.h"
#include "gateway/link.h"
#include "http/client.h"

namespace space::gateway {

// The operator's settings of the same names.
struct DialerOptions {
  std::string egress_open_ranges;  // Between commas: "10.1.0.0/16", "10.0.0.5:5432".
  std::string egress_resolver;
  std::string egress_proxy;  // "http://[user:password@]host:port".
};

class Dialer {
 public:
  static Result<Dialer> make(const DialerOptions& options);

  // A pure function. `own` are this host's addresses.
  Verdict judge_address(const IpAddress& address, uint16_t port, const std::vector<IpAddress>& own) const;
  // Safe from any thread.
  Result<Dialed> dial(const Rules& rules, const Target& target) const;

 private:
  bool is_opened(const IpAddress& address, uint16_t port) const;
  Status check_address(const Rules& rules, const Target& target, const IpAddress& address) const;
  Status check_denied_names(const Rules& rules, const Target& target) const;
  Result<Socket> connect_through_proxy(const Target& target, Deadline deadline) const;

  std::vector<Rule> opened_;
  Resolver resolver_;
  std::optional<Endpoint> proxy_;
  std::string proxy_authorization_;
};

}  // namespace space::gateway
