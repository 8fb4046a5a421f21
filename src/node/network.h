#pragma once

#include <memory>

#include "gateway/host/supervisor.h"

namespace space::node {

// What a node needs to give its sandboxes a way out. The control layer has their policies and secrets.
class Network {
 public:
  virtual ~Network() = default;

  virtual gateway::Supervisor& gateways() = 0;
  virtual std::shared_ptr<gateway::Backend> backend(const std::string& tenant,
                                                    const std::string& sandbox_id) = 0;
  // The authorities that guests trust besides their own, as PEM.
  virtual const std::string& trusted_cas() const = 0;
};

}  // namespace space::node
