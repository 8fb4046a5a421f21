#pragma once

#include <stop_token>

#include "base/tasks.h"
#include "gateway/dialer.h"

namespace space::templates {

// An HTTP proxy on loopback for one fetch. A tenant names the registry, and the registry names its token
// service and its blobs' servers, so each of their addresses is checked as a sandbox's would be.
class RegistryProxy {
 public:
  static Result<std::unique_ptr<RegistryProxy>> start(const gateway::Dialer& dialer);
  ~RegistryProxy();

  Endpoint endpoint() const { return listener_.endpoint(); }
  // Why it last gave no connection. Empty if it always did.
  std::string last_refusal() const;

 private:
  RegistryProxy(const gateway::Dialer& dialer, gateway::Rules rules, Listener listener)
      : dialer_(dialer), rules_(std::move(rules)), listener_(std::move(listener)) {}

  Result<Socket> dial_for(Socket& client) const;
  void serve(Socket& client);

  const gateway::Dialer& dialer_;
  const gateway::Rules rules_;
  Listener listener_;
  std::stop_source stopping_;
  mutable std::mutex mutex_;
  std::string last_refusal_;
  Tasks tasks_;
};

}  // namespace space::templates
