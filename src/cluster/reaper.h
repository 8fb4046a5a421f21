#pragma once

#include "cluster/directory.h"
#include "cluster/ledger.h"
#include "control/control.h"

namespace space::cluster {

// Declares silent nodes lost, and finds new owners for what they had. Every node runs one, from one thread.
class Reaper {
 public:
  Reaper(Database& database, Ledger& ledger, Directory& directory, control::Control& control)
      : database_(database), ledger_(ledger), directory_(directory), control_(control) {}

  Status look();

 private:
  struct Sighting {
    int64_t renewed_at = 0;
    Deadline lapses;
  };

  Status declare_lapsed_lost();
  Status clear_up_after(int64_t epoch, const std::string& node_id);
  Status rehome(node::SandboxRecord record, int64_t epoch, const std::string& node_id);
  Status fall_back(node::SandboxRecord& record, const std::string& node_id, Demand& demand);

  Database& database_;
  Ledger& ledger_;
  Directory& directory_;
  control::Control& control_;
  std::map<int64_t, Sighting> sightings_;
};

}  // namespace space::cluster
