#pragma once

#include "cluster/lease.h"
#include "control/sql_ledger.h"
#include "node/admission.h"
#include "node/shared_ledger.h"

namespace space::cluster {

// One node's view of the records in PostgreSQL. `database` must be fenced by `lease`.
class Ledger final : public control::SqlLedger, public node::SharedLedger {
 public:
  Ledger(Database& database, const Lease& lease) : SqlLedger(database), database_(database), lease_(lease) {}

  // Call before the node starts.
  void take_quotas_from(node::Admission& admission) { admission_ = &admission; }
  Result<node::Holdings> holdings(const std::string& tenant);

  using SqlLedger::save;
  // Fails with quota_exceeded, by what the tenant holds on all nodes.
  Status save(const node::SandboxRecord& record, Survives what) override;
  // These two give what this node needs at its start.
  Result<std::vector<node::SandboxRecord>> undeleted_sandboxes() override;
  Result<std::vector<node::SnapshotRecord>> snapshots() override;
  Status erase_snapshot(const std::string& id) override;

  const std::string& node_id() const override { return lease_.node_id(); }
  int64_t epoch() const override { return lease_.epoch(); }
  bool holds_lease() const override { return lease_.is_held(); }
  Result<std::vector<node::SnapshotRecord>> snapshots_in(const node::SnapshotScope& scope) override;
  Result<node::SnapshotRecord> edit_snapshot(const std::string& id,
                                             const std::function<void(node::SnapshotRecord&)>& edit) override;
  Result<std::shared_ptr<const void>> lock_templates() override;

 private:
  Status check_growth(const node::SandboxRecord& record, const node::Quota& quota);
  Result<std::vector<node::SnapshotRecord>> with_ancestors(std::string_view condition,
                                                           const std::string& value);

  Database& database_;
  const Lease& lease_;
  node::Admission* admission_ = nullptr;
};

}  // namespace space::cluster
