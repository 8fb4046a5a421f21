// What this layer's rules need of the other nodes of a cluster. One machine has no Fleet.
#pragma once

#include "node/admission.h"
#include "storage/snapshot_store.h"

namespace space::control {

class Fleet {
 public:
  virtual ~Fleet() = default;

  virtual Result<node::Holdings> holdings(const std::string& tenant) = 0;
  // Whether the tenant's bucket, which all nodes draw on, had a request left.
  virtual Result<bool> take_request(const std::string& tenant, uint64_t per_minute) = 0;
  // Those that have a secret or a network policy.
  virtual Result<std::vector<node::SandboxRecord>> sandboxes_with_rules(const std::string& tenant) = 0;

  // Returns once every node has applied the changes made so far.
  virtual Status catch_up_everywhere() = 0;
  // Deletes the tenant's sandboxes and builds on the other nodes.
  virtual Status end_work_elsewhere(const std::string& tenant) = 0;

  // A node for each child of a fork, and an empty id for those that stay.
  virtual std::vector<std::string> place_children(const node::SnapshotRecord& from, size_t count) = 0;
  // The snapshot must be durable. After no_capacity, there is no such child.
  virtual Status start_child_on(const std::string& node_id, const node::SandboxRecord& child,
                                const std::string& snapshot_id) = 0;
};

}  // namespace space::control
