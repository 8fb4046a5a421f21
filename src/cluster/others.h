#pragma once

#include "cluster/directory.h"
#include "cluster/lease.h"
#include "cluster/links.h"
#include "db/database.h"
#include "sandboxes/state/fleet.h"

namespace space::cluster {

// The rest of the cluster, as one node's sandboxes need it.
class Others final : public sandboxes::Fleet {
 public:
  Others(db::Database& database, const Lease& lease, Directory& directory, Links& links)
      : database_(database), lease_(lease), directory_(directory), links_(links) {}

  bool holds_lease() const override { return lease_.is_held(); }
  Status catch_up_everywhere() override;
  Status end_work_elsewhere(const std::string& tenant) override;
  std::vector<std::string> place_children(const snapshots::SnapshotRecord& from, size_t count) override;
  Status start_child_on(const std::string& node_id, const sandboxes::Wish& child,
                        const std::string& snapshot_id) override;

 private:
  Status call_all(std::string_view name, const json::object& arguments, Duration patience);

  db::Database& database_;
  const Lease& lease_;
  Directory& directory_;
  Links& links_;
};

}  // namespace space::cluster
