#include "control/sql_ledger.h"

#include "base/limits.h"

namespace space::control {

std::string metadata_text(const json::value& value) {
  return value.is_string() ? std::string(value.get_string()) : json::serialize(value);
}

Status SqlLedger::save(const node::SandboxRecord& record, Survives what) {
  const bool deleted = record.state == node::State::deleted;
  const auto deleted_at = deleted ? std::optional(record.updated_at) : std::nullopt;
  const std::string text = encode_json(record);
  return database_.transaction(what, [&]() -> Status {
    TRY(database_.execute(
        "INSERT INTO sandboxes VALUES ($1, $2, $3, $4, $5, $6) "
        "ON CONFLICT (id) DO UPDATE SET name = $3, state = $4, deleted_at = $5, record = $6",
        {record.id, record.tenant, record.name, enum_name(record.state), deleted_at, text}));
    TRY(database_.execute("DELETE FROM sandbox_metadata WHERE sandbox_id = $1", {record.id}));
    if (deleted) return {};
    for (const auto& entry : record.metadata) {
      TRY(database_.execute(
          "INSERT INTO sandbox_metadata VALUES ($1, $2, $3, $4)",
          {record.id, record.tenant, std::string(entry.key()), metadata_text(entry.value())}));
    }
    return {};
  });
}

Result<std::vector<node::SandboxRecord>> SqlLedger::undeleted_sandboxes() {
  return database_.records<node::SandboxRecord>("SELECT record FROM sandboxes WHERE deleted_at IS NULL");
}

Result<node::SandboxRecord> SqlLedger::sandbox(const std::string& tenant, const std::string& id) {
  return database_.record<node::SandboxRecord>(
      concat("sandbox ", id), "SELECT record FROM sandboxes WHERE id = $1 AND tenant = $2", {id, tenant});
}

Result<std::vector<node::SandboxRecord>> SqlLedger::list(const std::string& tenant,
                                                         const SandboxFilter& filter) {
  if (filter.metadata.size() > limits::kMetadataEntries) {
    return fail(Code::invalid, "a list takes at most ", limits::kMetadataEntries, " metadata filters");
  }
  std::vector<Value> values{tenant};
  const auto bind = [&](Value value) {
    values.push_back(std::move(value));
    return concat('$', values.size());
  };
  std::string sql = "SELECT record FROM sandboxes WHERE tenant = $1 AND deleted_at IS NULL";
  if (!filter.before_id.empty()) sql += concat(" AND id < ", bind(filter.before_id));
  if (filter.name) sql += concat(" AND name = ", bind(*filter.name));
  std::vector<std::string> states;
  for (const node::State state : std::set(filter.states.begin(), filter.states.end())) {
    states.push_back(bind(enum_name(state)));
  }
  if (!states.empty()) sql += concat(" AND state IN (", join(states, ", "), ")");
  for (const auto& [name, value] : filter.metadata) {
    sql += concat(" AND id IN (SELECT sandbox_id FROM sandbox_metadata WHERE tenant = $1 AND name = ",
                  bind(name));
    sql += concat(" AND value = ", bind(value), ")");
  }
  sql += concat(" ORDER BY id DESC LIMIT ", bind(static_cast<int64_t>(filter.limit)));
  return database_.records<node::SandboxRecord>(sql, values);
}

Status SqlLedger::forget_old() {
  return database_.execute("DELETE FROM sandboxes WHERE deleted_at < $1", {now() - limits::kHistoryTime});
}

Status SqlLedger::save(const node::SnapshotRecord& record, Survives what) {
  return database_.transaction(what, [&] {
    return database_.execute(
        "INSERT INTO snapshots VALUES ($1, $2, $3) ON CONFLICT (id) DO UPDATE SET record = $3",
        {record.id, record.tenant, encode_json(record)});
  });
}

Status SqlLedger::erase_snapshot(const std::string& id) {
  return database_.execute("DELETE FROM snapshots WHERE id = $1", {id});
}

Result<std::vector<node::SnapshotRecord>> SqlLedger::snapshots() {
  return database_.records<node::SnapshotRecord>("SELECT record FROM snapshots ORDER BY id");
}

}  // namespace space::control
