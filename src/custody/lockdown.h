// What is done to a tenant's sandboxes and records when its key is revoked, and undone when it returns. Each
// step can be repeated, and goes on from wherever an earlier try or server stopped.
#pragma once

#include "sandboxes/requests/operations.h"
#include "sandboxes/state/node.h"
#include "storage/cipher.h"
#include "templates/build/builds.h"

namespace space::custody {

class Lockdown {
 public:
  // Whatever holds a tenant's data in the clear.
  struct Holders {
    db::Database& database;
    sandboxes::Node& node;
    sandboxes::Operations& operations;
    sandboxes::WarmPools& warm_pools;
    snapshots::Snapshots& snapshots;
    templates::TemplateCatalog& catalog;
    templates::TemplateBuilds& builds;
  };

  Lockdown(const Holders& holders, storage::KeyRing& keys, std::string tenant)
      : holders_(holders), keys_(keys), tenant_(std::move(tenant)) {}

  // Freezes its VMs, seals them and its records, and drops its files from the pool. Gives whether it found
  // anything to do.
  Result<bool> put_away();
  // The first step of that.
  Status suspend_sandboxes();
  // Its sandboxes stay suspended until they are woken.
  Status open_records();

 private:
  // Seals or opens an origin's variables, and a template's startup with them. Gives whether it changed
  // anything.
  using EditOrigin = Result<bool> (Lockdown::*)(snapshots::Origin&, snapshots::Startup*);

  std::vector<sandboxes::SandboxPtr> sandboxes() const;
  Result<std::vector<snapshots::SnapshotRef>> snapshots() const;
  Status purge_snapshots();
  Result<bool> seal_origin(snapshots::Origin& origin, snapshots::Startup* startup);
  Result<bool> open_origin(snapshots::Origin& origin, snapshots::Startup* startup);
  Status edit_origins(EditOrigin edit);
  Status edit_templates(EditOrigin edit);
  Status seal_rows();
  Status open_rows();
  Result<std::string> seal_text(const std::string& plain);
  Result<std::string> open_text(const std::string& sealed);

  const Holders& holders_;
  storage::KeyRing& keys_;
  const std::string tenant_;
  bool found_work_ = false;
};

}  // namespace space::custody
