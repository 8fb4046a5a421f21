// The warm pools that an operator has asked for, which last across restarts.
#pragma once

#include "control/database.h"

namespace space::node {
class Node;
struct WarmPoolSettings;
struct WarmPoolStatus;
}  // namespace space::node

namespace space::control {

// Names a pool. What is left out of the size is the template's own.
struct WarmPoolName {
  std::string template_reference;
  node::RequestedResources resources;
  std::string tenant;  // Whose templates the reference may name, beside the shared ones.
};

struct WarmPoolBounds {
  std::optional<uint32_t> min_ready;
  std::optional<uint32_t> max_ready;
};

class WarmPools {
 public:
  WarmPools(Database& database, node::Node& node) : database_(database), node_(node) {}

  // Hands the node its pools. `base` has one with these bounds, unless an operator has changed or deleted it.
  Status load(uint32_t min_ready, uint32_t max_ready);

  // In a cluster: applies what other nodes have stored.
  Status reload();

  std::vector<node::WarmPoolStatus> list() const;
  Result<node::WarmPoolStatus> get(const WarmPoolName& name) const;
  // Makes or replaces it. The maximum is the minimum, unless it is given.
  Result<node::WarmPoolStatus> put(const WarmPoolName& name, const WarmPoolBounds& bounds);
  // A bound that is not given stays, or moves as far as the other pushes it.
  Result<node::WarmPoolStatus> update(const WarmPoolName& name, const WarmPoolBounds& bounds);
  Status remove(const WarmPoolName& name);
  Status remove(const node::WarmPoolSettings& settings);

 private:
  Result<node::WarmPoolSettings> resolve(const WarmPoolName& name) const;
  Result<node::WarmPoolStatus> status_of(const node::WarmPoolSettings& wanted) const;
  Result<node::WarmPoolStatus> apply(const node::WarmPoolSettings& settings);
  Status save(const node::WarmPoolSettings& settings, bool deleted);

  Database& database_;
  node::Node& node_;
  std::mutex mutex_;
};

}  // namespace space::control
