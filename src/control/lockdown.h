// What is done to a tenant's sandboxes and records when its key is revoked, and undone when it returns. Each
// step can be repeated, and goes on from wherever an earlier try or server stopped.
#pragma once

#include "control/database.h"
#include "node/node.h"
#include "storage/key_ring.h"

namespace space::control {

class Lockdown {
 public:
  Lockdown(Database& database, storage::KeyRing& keys, node::Node& node, std::string tenant)
      : database_(database), keys_(keys), node_(node), tenant_(std::move(tenant)) {}

  // Freezes its VMs, seals them and its records, and drops its files from the pool. Gives whether it found
  // anything to do.
  Result<bool> put_away(const std::function<Status()>& end_builds);
  // The first step of that.
  Status suspend_sandboxes();
  // Its sandboxes stay suspended until they are woken.
  Status open_records();
  // In a cluster, each node opens its own.
  Result<bool> has_sealed_sandboxes();

 private:
  // Gives nothing for what is to stay as it is.
  using EditEnvironment =
      std::function<Result<std::optional<protocol::Environment>>(const protocol::Environment&)>;
  using EditText = std::function<Result<std::string>(const std::string&)>;

  std::vector<node::SandboxPtr> sandboxes() const;
  Result<std::vector<node::SnapshotRef>> snapshots() const;
  void empty_warm_pools();
  Status purge_snapshots();
  Status seal_records();
  Status edit_environments(const EditEnvironment& edit);
  Status edit_templates(const EditEnvironment& edit);
  Status edit_rows(bool sealed_ones, const EditText& edit);
  Status forget_outside_effects();
  Result<std::string> seal_text(const std::string& plain);
  Result<std::string> open_text(const std::string& sealed);

  Database& database_;
  storage::KeyRing& keys_;
  node::Node& node_;
  const std::string tenant_;
  bool found_work_ = false;
};

}  // namespace space::control
