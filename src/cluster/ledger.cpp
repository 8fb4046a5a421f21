#include "cluster/ledger.h"

namespace space::cluster {
namespace {

using node::SandboxRecord;
using node::SnapshotRecord;

constexpr Duration kTemplatesLockTime = 60s;

std::string_view column_of(node::SnapshotScope::By by) {
  using By = node::SnapshotScope::By;
  switch (by) {
    case By::id:
      return "id";
    case By::sandbox:
      return "sandbox_id";
    case By::tenant:
      return "tenant";
    case By::label_name:
      return "label_name";
    case By::template_digest:
      return "template_digest";
  }
  std::unreachable();
}

// Those in which a sandbox may have a VM, as a list in SQL. An index finds these, but not "all except".
std::string active_states() {
  std::vector<std::string> names;
  boost::mp11::mp_for_each<boost::describe::describe_enumerators<node::State>>([&](auto state) {
    SandboxRecord record;
    record.state = state.value;
    record.machine_id = "any";
    if (node::share_of(record).active_sandboxes > 0) names.push_back(concat('\'', state.name, '\''));
  });
  return join(names, ", ");
}

// All but the number of sandboxes. It reads no row of one that sleeps.
Result<node::Holdings> active_holdings(Database& database, const std::string& tenant) {
  static const std::string sql = concat(
      "SELECT count(*), sum(vcpus), sum(memory_mib) FROM sandboxes "
      "WHERE tenant = $1 AND deleted_at IS NULL AND state IN (",
      active_states(), ')');
  const std::vector<Row> rows = TRY(database.query(sql, {tenant}));
  const auto sum = [&](size_t column) { return static_cast<uint64_t>(number_in(rows.at(0), column)); };
  return node::Holdings{.active_sandboxes = sum(0), .vcpus = sum(1), .memory_mib = sum(2)};
}

// As a difference, so that the smallest index is enough.
Result<uint64_t> count_sandboxes(Database& database, const std::string& tenant) {
  const std::vector<Row> rows = TRY(database.query(
      "SELECT (SELECT count(*) FROM sandboxes WHERE tenant = $1 AND deleted_at IS NULL) - "
      "(SELECT count(*) FROM sandboxes WHERE tenant = $1 AND deleted_at IS NULL AND state = 'deleting')",
      {tenant}));
  return static_cast<uint64_t>(number_in(rows.at(0), 0));
}

}  // namespace

Result<node::Holdings> Ledger::holdings(const std::string& tenant) {
  node::Holdings held = TRY(active_holdings(database_, tenant));
  held.sandboxes = TRY(count_sandboxes(database_, tenant));
  return held;
}

Status Ledger::check_growth(const SandboxRecord& record, const node::Quota& quota) {
  node::Holdings had;
  for (const SandboxRecord& stored :
       TRY(database_.records<SandboxRecord>("SELECT record FROM sandboxes WHERE id = $1", {record.id})))
    had = node::share_of(stored);
  const node::Holdings share = node::share_of(record);
  if (share.sandboxes <= had.sandboxes && share.vcpus <= had.vcpus && share.memory_mib <= had.memory_mib)
    return {};
  TRY(database_.take_turn("quota of " + record.tenant));
  node::Holdings held = TRY(active_holdings(database_, record.tenant));
  // The count takes longer the more there are, so it is made only where it can refuse.
  const bool needs_count = quota.sandboxes && share.sandboxes > had.sandboxes;
  held.sandboxes = needs_count ? TRY(count_sandboxes(database_, record.tenant)) : had.sandboxes;
  return node::check_quota(record.tenant, quota, held,
                           {.sandboxes = held.sandboxes - had.sandboxes + share.sandboxes,
                            .vcpus = held.vcpus - had.vcpus + share.vcpus,
                            .memory_mib = held.memory_mib - had.memory_mib + share.memory_mib});
}

Status Ledger::save(const SandboxRecord& record, Survives what) {
  const node::Quota quota = admission_->quota(record.tenant);
  if (!quota.sandboxes && !quota.vcpus && !quota.memory_mib) return SqlLedger::save(record, what);
  return database_.transaction(what, [&]() -> Status {
    TRY(check_growth(record, quota));
    return SqlLedger::save(record, what);
  });
}

Result<std::vector<SandboxRecord>> Ledger::undeleted_sandboxes() {
  return database_.records<SandboxRecord>(
      "SELECT record FROM sandboxes WHERE epoch = own_epoch() AND deleted_at IS NULL");
}

Result<std::vector<SnapshotRecord>> Ledger::with_ancestors(std::string_view condition,
                                                           const std::string& value) {
  return database_.records<SnapshotRecord>(
      concat("WITH RECURSIVE line AS (SELECT id, parent_id, record FROM snapshots WHERE ", condition,
             " UNION SELECT older.id, older.parent_id, older.record FROM snapshots older "
             "JOIN line ON older.id = line.parent_id) SELECT record FROM line ORDER BY id"),
      {value});
}

Result<std::vector<SnapshotRecord>> Ledger::snapshots() {
  return with_ancestors(
      "id IN (SELECT snapshot_id FROM sandboxes WHERE epoch = own_epoch() AND deleted_at IS NULL "
      "UNION SELECT id FROM snapshots WHERE epoch = own_epoch() AND NOT durable "
      "UNION SELECT id FROM snapshots WHERE template_digest IS NOT NULL AND node_id = $1)",
      node_id());
}

Result<std::vector<SnapshotRecord>> Ledger::snapshots_in(const node::SnapshotScope& scope) {
  if (scope.keys.empty()) return std::vector<SnapshotRecord>();
  if (scope.keys.size() == 1)
    return with_ancestors(concat(column_of(scope.by), " = $1"), *scope.keys.begin());
  return with_ancestors(
      concat(column_of(scope.by), " IN (SELECT jsonb_array_elements_text($1::text::jsonb))"),
      encode_json(scope.keys));
}

Result<SnapshotRecord> Ledger::edit_snapshot(const std::string& id,
                                             const std::function<void(SnapshotRecord&)>& edit) {
  SnapshotRecord record;
  TRY(database_.transaction(Survives::host_crash, [&]() -> Status {
    record = TRY(database_.record<SnapshotRecord>(
        concat("snapshot ", id), "SELECT record FROM snapshots WHERE id = $1 FOR UPDATE", {id}));
    edit(record);
    ++record.version;
    return database_.execute("UPDATE snapshots SET record = $2 WHERE id = $1", {id, encode_json(record)});
  }));
  return record;
}

Status Ledger::erase_snapshot(const std::string& id) {
  return database_.transaction(Survives::server_crash, [&]() -> Status {
    // Or a child could pass to a parent that is going too.
    TRY(database_.take_turn("erase a snapshot"));
    for (const Row& erased :
         TRY(database_.query("DELETE FROM snapshots WHERE id = $1 RETURNING parent_id", {id}))) {
      for (const Row& child : TRY(database_.query("SELECT id FROM snapshots WHERE parent_id = $1", {id})))
        TRY(edit_snapshot(child.at(0), [&](SnapshotRecord& record) { record.parent_id = erased.at(0); }));
    }
    return {};
  });
}

Result<std::shared_ptr<const void>> Ledger::lock_templates() {
  return std::make_shared<const Database::Lock>(TRY(database_.lock("templates", after(kTemplatesLockTime))));
}

}  // namespace space::cluster
