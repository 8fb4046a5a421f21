#pragma once

#include "cluster/directory.h"
#include "cluster/lease.h"
#include "db/database.h"
#include "sandboxes/requests/operations.h"
#include "sandboxes/state/ledger.h"
#include "snapshots/index.h"
#include "templates/build/builds.h"

namespace space::cluster {

// Declares silent nodes lost, and finds new owners for what they had. Every node runs one, from one thread.
class Reaper {
 public:
  Reaper(db::Database& database, Directory& directory, sandboxes::Operations& operations,
         templates::TemplateBuilds& builds)
      : database_(database),
        ledger_(database),
        index_(database),
        directory_(directory),
        operations_(operations),
        builds_(builds) {}

  Status look();

 private:
  struct Sighting {
    int64_t renewed_at = 0;
    Deadline lapses;
  };

  Status declare_lapsed_lost();
  Status clear_up_after(int64_t epoch, const std::string& node_id);
  Status rehome(sandboxes::SandboxRecord record, int64_t epoch, const std::string& node_id);
  Status fall_back(sandboxes::SandboxRecord& record, const std::string& node_id, Demand& demand);

  db::Database& database_;
  sandboxes::Ledger ledger_;
  snapshots::Index index_;
  Directory& directory_;
  sandboxes::Operations& operations_;
  templates::TemplateBuilds& builds_;
  std::map<int64_t, Sighting> sightings_;
};

}  // namespace space::cluster
