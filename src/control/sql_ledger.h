#pragma once

#include "control/database.h"

namespace space::control {

struct SandboxFilter {
  std::optional<std::string> name;
  std::vector<node::State> states;  // Any of them.
  std::map<std::string, std::string> metadata;
  std::string before_id;
  size_t limit = 100;
};

// The records of sandboxes and snapshots.
class SqlLedger : public node::Ledger {
 public:
  explicit SqlLedger(Database& database) : database_(database) {}

  Status save(const node::SandboxRecord& record, Survives what) override;
  Result<std::vector<node::SandboxRecord>> undeleted_sandboxes() override;
  Status save(const node::SnapshotRecord& record, Survives what) override;
  Status erase_snapshot(const std::string& id) override;
  Result<std::vector<node::SnapshotRecord>> snapshots() override;

  // Finds deleted ones too.
  Result<node::SandboxRecord> sandbox(const std::string& tenant, const std::string& id);
  // Newest first.
  Result<std::vector<node::SandboxRecord>> list(const std::string& tenant, const SandboxFilter& filter);
  Status forget_old();

 private:
  Database& database_;
};

// A metadata value as filters and text-only clients see it.
std::string metadata_text(const json::value& value);

}  // namespace space::control
