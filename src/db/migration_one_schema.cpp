// Gives both engines the same columns, which the program fills. It reads records as plain JSON, since the
// structs go on changing and this must not.
#include "db/engine.h"
#include "db/migrations.h"

namespace space::db {
namespace {

constexpr std::string_view kOneSchemaOnSqlite = R"sql(
ALTER TABLE sandboxes ADD epoch BIGINT NOT NULL DEFAULT 0;
ALTER TABLE operations ADD epoch BIGINT NOT NULL DEFAULT 0;
ALTER TABLE template_builds ADD epoch BIGINT NOT NULL DEFAULT 0;
CREATE TABLE request_buckets (tenant TEXT PRIMARY KEY, full_at_us BIGINT NOT NULL);
)sql";

constexpr std::string_view kOneSchemaOnPostgres = R"sql(
DROP FUNCTION read_sandbox, read_snapshot CASCADE;
DROP INDEX sandboxes_by_state, snapshots_by_tenant, unfinished_operations;
UPDATE sandboxes SET epoch = 0 WHERE epoch IS NULL;
UPDATE operations SET epoch = 0 WHERE epoch IS NULL;
UPDATE template_builds SET epoch = 0 WHERE epoch IS NULL;
ALTER TABLE sandboxes ALTER epoch SET DEFAULT 0, ALTER epoch SET NOT NULL,
  DROP arriving, DROP snapshot_id, DROP vcpus, DROP memory_mib, DROP has_rules;
ALTER TABLE operations ALTER epoch SET DEFAULT 0, ALTER epoch SET NOT NULL;
ALTER TABLE template_builds ALTER epoch SET DEFAULT 0, ALTER epoch SET NOT NULL;
ALTER TABLE snapshots DROP parent_id, DROP sandbox_id, DROP label_name, DROP template_digest, DROP node_id,
  DROP epoch, DROP durable, DROP released_at;
ALTER TABLE installation DROP collected_at;
DROP TABLE request_buckets;
CREATE UNLOGGED TABLE request_buckets (tenant TEXT PRIMARY KEY, full_at_us BIGINT NOT NULL);

-- A node that counts on the triggers above would leave the columns wrong. It keeps its lease and its VMs.
CREATE OR REPLACE FUNCTION check_lease() RETURNS TRIGGER LANGUAGE plpgsql AS $$
BEGIN
  IF own_epoch() IS NULL THEN RETURN NULL; END IF;
  PERFORM pg_advisory_xact_lock_shared(1, own_epoch()::int);
  IF NOT EXISTS (SELECT FROM node_leases WHERE epoch = own_epoch() AND NOT lost) THEN
    RAISE 'this node has lost its lease';
  END IF;
  IF current_setting('spaceport.fills_columns', true) IS NULL THEN
    RAISE 'the database has been upgraded, and this node has not' USING ERRCODE = '57P03';
  END IF;
  RETURN NULL;
END $$;
)sql";

constexpr std::string_view kOneSchema = R"sql(
-- `epoch` is its owner's. `node_id` is empty until that node has taken it in.
ALTER TABLE sandboxes ADD node_id TEXT NOT NULL DEFAULT '';
ALTER TABLE sandboxes ADD snapshot_id TEXT;
ALTER TABLE sandboxes ADD has_rules INTEGER NOT NULL DEFAULT 0;
ALTER TABLE sandboxes ADD sealed INTEGER NOT NULL DEFAULT 0;
CREATE INDEX sandboxes_by_owner ON sandboxes (epoch, node_id) WHERE deleted_at IS NULL;
CREATE INDEX sandboxes_by_state ON sandboxes (tenant, state, id) WHERE deleted_at IS NULL;
CREATE INDEX sandboxes_by_snapshot ON sandboxes (snapshot_id) WHERE snapshot_id IS NOT NULL;
CREATE INDEX sandboxes_with_rules ON sandboxes (tenant) WHERE has_rules = 1 AND deleted_at IS NULL;
CREATE INDEX sealed_sandboxes ON sandboxes (tenant) WHERE sealed = 1;

ALTER TABLE snapshots ADD parent_id TEXT;
ALTER TABLE snapshots ADD sandbox_id TEXT;
ALTER TABLE snapshots ADD cause TEXT NOT NULL DEFAULT '';
ALTER TABLE snapshots ADD label_name TEXT;
ALTER TABLE snapshots ADD template_digest TEXT;
ALTER TABLE snapshots ADD node_id TEXT NOT NULL DEFAULT '';
ALTER TABLE snapshots ADD epoch BIGINT NOT NULL DEFAULT 0;
ALTER TABLE snapshots ADD durable INTEGER NOT NULL DEFAULT 1;
ALTER TABLE snapshots ADD released_at BIGINT;
CREATE INDEX snapshots_by_tenant ON snapshots (tenant, id);
CREATE INDEX snapshots_by_parent ON snapshots (parent_id);
CREATE INDEX snapshots_by_sandbox ON snapshots (sandbox_id, id);
CREATE INDEX snapshots_by_label ON snapshots (label_name) WHERE label_name IS NOT NULL;
CREATE INDEX snapshots_by_template ON snapshots (template_digest) WHERE template_digest IS NOT NULL;
CREATE INDEX templates_by_node ON snapshots (node_id) WHERE template_digest IS NOT NULL;
CREATE INDEX unstored_snapshots ON snapshots (epoch) WHERE durable = 0;
CREATE INDEX released_snapshots ON snapshots (released_at) WHERE released_at IS NOT NULL;

ALTER TABLE operations ADD quotes_requests INTEGER NOT NULL DEFAULT 0;
UPDATE operations SET quotes_requests = 1 WHERE record LIKE '%"outside_effects":{"requests":[{%';
CREATE INDEX unfinished_operations ON operations (epoch) WHERE completed_at IS NULL;

-- What each sandbox and build holds of its tenant's quota, and the sums of that, spread over a few rows.
CREATE TABLE shares (
  holder TEXT PRIMARY KEY, tenant TEXT NOT NULL REFERENCES tenants, slot INTEGER NOT NULL,
  sandboxes BIGINT NOT NULL, active BIGINT NOT NULL, vcpus BIGINT NOT NULL, memory_mib BIGINT NOT NULL);
CREATE TABLE holdings (
  tenant TEXT NOT NULL REFERENCES tenants, slot INTEGER NOT NULL, sandboxes BIGINT NOT NULL,
  active BIGINT NOT NULL, vcpus BIGINT NOT NULL, memory_mib BIGINT NOT NULL, PRIMARY KEY (tenant, slot));

-- What has been taken out of other tables while a tenant's key is revoked.
CREATE TABLE sealed_values (
  tenant TEXT NOT NULL REFERENCES tenants, source TEXT NOT NULL, id TEXT NOT NULL, sealed TEXT NOT NULL,
  PRIMARY KEY (tenant, source, id));
INSERT INTO sealed_values SELECT tenant, 'sessions', id, record FROM sessions WHERE record LIKE '{"key_id":%"base64":%';
INSERT INTO sealed_values SELECT tenant, 'template_builds', id, record FROM template_builds
  WHERE record LIKE '{"key_id":%"base64":%';
INSERT INTO sealed_values SELECT tenant, 'idempotency_keys', hash, outcome FROM idempotency_keys
  WHERE outcome LIKE '{"key_id":%"base64":%';
INSERT INTO sealed_values SELECT tenant, 'dns_names', address, name FROM dns_names WHERE name LIKE '{%';
UPDATE sessions SET record = '{}' WHERE id IN (SELECT id FROM sealed_values);
UPDATE template_builds SET record = '{}' WHERE id IN (SELECT id FROM sealed_values);
UPDATE idempotency_keys SET outcome = '{}' WHERE hash IN (SELECT id FROM sealed_values);
UPDATE dns_names SET name = '{}' WHERE name LIKE '{%';
)sql";

// Null if it is missing or null.
const json::value* member(const json::value& record, std::string_view pointer) {
  json::error_code ignored;
  const json::value* found = record.find_pointer(pointer, ignored);
  return found != nullptr && !found->is_null() ? found : nullptr;
}

template <typename T>
T member_as(const json::value& record, std::string_view pointer) {
  const json::value* found = member(record, pointer);
  return found != nullptr ? from_json<T>(*found).value_or(T()) : T();
}

// Sealed variables were kept among the plain ones, under a name that no variable can have.
bool move_sealed_variables(json::value& holder) {
  const json::value* sealed = member(holder, "/origin/env/=sealed");
  if (sealed == nullptr) return false;
  json::value moved = *sealed;
  json::object& origin = holder.at("origin").as_object();
  origin["sealed_env"] = std::move(moved);
  origin["env"] = json::object();
  return true;
}

Status for_each_record(Database& database, std::string_view table,
                       Status (*fill)(Database&, const std::string& id, json::value& record)) {
  const std::string sql = concat("SELECT id, record FROM ", table, " WHERE id > $1 ORDER BY id LIMIT 200");
  for (std::string last;;) {
    auto page = TRY(database.rows<std::string, json::value>(sql, {last}));
    if (page.empty()) return {};
    for (auto& [id, record] : page) TRY(context(fill(database, id, record), id));
    last = std::get<0>(page.back());
  }
}

Status fill_sandbox(Database& database, const std::string& id, json::value& record) {
  const auto text = [&](std::string_view pointer) { return member_as<std::string>(record, pointer); };
  const std::string state = text("/state");
  const bool is_ending = state == "deleting" || state == "deleted";
  const bool sealed = move_sealed_variables(record) && !is_ending;
  const bool has_rules =
      member(record, "/network/policy") != nullptr || member(record, "/network/secrets/0") != nullptr;
  TRY(database.execute(
      "UPDATE sandboxes SET node_id = $2, snapshot_id = $3, has_rules = $4, sealed = $5, record = $6 "
      "WHERE id = $1",
      {id, text("/node_id"), or_null(text("/snapshot_id")), has_rules, sealed, json::serialize(record)}));

  if (is_ending) return {};
  const bool sleeps = state == "stopped" || state == "suspended" || state == "failed" ||
                      (state == "stopping" && text("/machine_id").empty());
  const auto size = [&](std::string_view pointer) {
    return sleeps ? 0 : member_as<int64_t>(record, pointer);
  };
  return database.execute(
      "INSERT INTO shares VALUES ($1, $2, 0, 1, $3, $4, $5)",
      {id, text("/tenant"), !sleeps, size("/origin/resources/vcpu"), size("/origin/resources/memory_mib")});
}

// Snapshots did not say how closed their sandboxes were, so they take it from the records that are left.
Status add_confinement(Database& database, json::value& snapshot) {
  const std::optional<json::value> source = TRY(database.first<json::value>(
      "SELECT record FROM sandboxes WHERE id = $1", {member_as<std::string>(snapshot, "/sandbox_id")}));
  if (!source || member(snapshot, "/confinement") != nullptr) return {};
  json::object confinement{{"has_public_ports", member_as<bool>(*source, "/ports/is_public")}};
  if (json::object policy = member_as<json::object>(*source, "/network/policy"); !policy.empty()) {
    policy.erase("network_credential_rules");
    policy.erase("header_rules");
    confinement["policy"] = std::move(policy);
  }
  snapshot.as_object()["confinement"] = std::move(confinement);
  return {};
}

Status fill_snapshot(Database& database, const std::string& id, json::value& record) {
  const auto text = [&](std::string_view pointer) { return member_as<std::string>(record, pointer); };
  move_sealed_variables(record);
  TRY(add_confinement(database, record));
  const std::string label = text("/label");
  return database.execute(
      "UPDATE snapshots SET parent_id = $2, sandbox_id = $3, cause = $4, label_name = $5, "
      "template_digest = $6, node_id = $7, epoch = $8, durable = $9, released_at = $10, record = $11 "
      "WHERE id = $1",
      {id, or_null(text("/parent_id")), or_null(text("/sandbox_id")), text("/cause"),
       or_null(label.empty() ? "" : concat(text("/tenant"), '/', label.substr(0, label.find(':')))),
       text("/cause") == "of_template" ? std::optional(text("/origin/template_digest")) : std::nullopt,
       text("/node_id"), member_as<int64_t>(record, "/epoch"), member_as<bool>(record, "/durable"),
       member_as<bool>(record, "/released") ? std::optional(now()) : std::nullopt, json::serialize(record)});
}

Status fill_template(Database& database, const std::string& id, json::value& record) {
  bool has_changed = false;
  for (json::value& version : record.at("versions").as_array()) has_changed |= move_sealed_variables(version);
  if (!has_changed) return {};
  return database.execute("UPDATE templates SET record = $2 WHERE id = $1", {id, json::serialize(record)});
}

Status fill_columns(Database& database) {
  TRY(for_each_record(database, "sandboxes", fill_sandbox));
  TRY(for_each_record(database, "snapshots", fill_snapshot));
  TRY(for_each_record(database, "templates", fill_template));
  return database.execute(
      "INSERT INTO holdings SELECT tenant, 0, sum(sandboxes), sum(active), sum(vcpus), sum(memory_mib) "
      "FROM shares GROUP BY tenant");
}

}  // namespace

Status check_no_node_is_stranded(const PostgresOptions& options, const std::string& own_node_id) {
  Database database(TRY(open_postgres_engine(options)), {});
  if (!TRY(database.any(
          "SELECT 1 WHERE to_regclass('node_leases') IS NOT NULL AND to_regclass('shares') IS NULL")))
    return {};
  const std::vector<std::string> busy = TRY(database.column<std::string>(
      "SELECT DISTINCT l.node_id FROM node_leases l JOIN sandboxes s ON s.epoch = l.epoch WHERE NOT l.lost "
      "AND l.expires_at > clock_ms() AND s.deleted_at IS NULL AND s.record::jsonb->>'machine_id' <> ''"));
  if (busy.empty() || std::ranges::count(busy, own_node_id) != 0) return {};
  return fail(Code::unavailable,
              "the database must be upgraded, and nodes of the earlier release still run sandboxes: ",
              join(busy, ", "),
              ". Restart one of those with this release, or on Kubernetes delete their pods");
}

Migration one_schema() {
  return {kOneSchemaOnSqlite, kOneSchemaOnPostgres, kOneSchema, fill_columns};
}

}  // namespace space::db
