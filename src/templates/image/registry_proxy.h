// An HTTP proxy on loopback for one fetch. A tenant names the registry, and the registry names its token
// service and its blobs' servers, so each of their addresses is checked as a sandbox's would be.
#pragma once

#include <stop_token>

#include "base/tasks.h"
#include "templates/image/registries.h"

namespace space::templates {

class RegistryProxy {
 public:
  static Result<std::unique_ptr<RegistryProxy>> start(const Registries& registries);
  ~RegistryProxy();

  Endpoint endpoint() const { return listener_.endpoint(); }
  // Why it last gave no connection. Empty if it always did.
  std::string last_refusal() const;

 private:
  RegistryProxy(const Registries& registries, gateway::Rules rules, Listener listener)
      : registries_(registries), rules_(std::move(rules)), listener_(std::move(listener)) {}

  Result<Socket> dial_for(Socket& client) const;
  void serve(Socket& client);

  const Registries& registries_;
  const gateway::Rules rules_;
  Listener listener_;
  std::stop_source stopping_;
  mutable std::mutex mutex_;
  std::string last_refusal_;
  Tasks tasks_;
};

}  // namespace space::templates
