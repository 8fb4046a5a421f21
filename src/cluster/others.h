#pragma once

#include "cluster/directory.h"
#include "cluster/ledger.h"
#include "cluster/links.h"
#include "control/fleet.h"

namespace space::cluster {

// The rest of the cluster, as one node's control layer sees it.
class Others final : public control::Fleet {
 public:
  Others(Database& database, Ledger& ledger, Directory& directory, Links& links)
      : database_(database), ledger_(ledger), directory_(directory), links_(links) {}

  Result<node::Holdings> holdings(const std::string& tenant) override { return ledger_.holdings(tenant); }
  Result<bool> take_request(const std::string& tenant, uint64_t per_minute) override;
  Result<std::vector<node::SandboxRecord>> sandboxes_with_rules(const std::string& tenant) override;
  Status catch_up_everywhere() override;
  Status end_work_elsewhere(const std::string& tenant) override;
  std::vector<std::string> place_children(const node::SnapshotRecord& from, size_t count) override;
  Status start_child_on(const std::string& node_id, const node::SandboxRecord& child,
                        const std::string& snapshot_id) override;

 private:
  Status call_all(std::string_view name, const json::object& arguments, Duration patience);

  Database& database_;
  Ledger& ledger_;
  Directory& directory_;
  Links& links_;
};

}  // namespace space::cluster
