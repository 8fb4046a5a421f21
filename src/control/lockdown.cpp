#include "control/lockdown.h"

#include <array>

#include "control/operations.h"
#include "control/secrets.h"
#include "control/try_each.h"
#include "node/admission.h"
#include "node/warm_pools.h"

namespace space::control {
namespace {

// A guest must not be able to put its freeze off.
constexpr Duration kSyncBeforeFreezeTime = 2s;
constexpr size_t kFrozenAtOnce = 256;
constexpr size_t kSealedAtOnce = 4;
// No variable's name has a '='.
constexpr const char* kSealedVariables = "=sealed";
constexpr const char* kStartupVariable = "=startup";
constexpr std::string_view kSealedPattern = R"({"key_id":%)";
constexpr std::string_view kLockdownBinding = "record";

// A column that may quote what a tenant ran or sent. Its table has a column `tenant`.
struct PrivateColumn {
  std::string_view table;
  std::string_view key;
  std::string_view column;
  std::string_view pattern = "%";  // Of the values that are private.
};
constexpr auto kPrivateColumns = std::to_array<PrivateColumn>({
    {"sessions", "id", "record"},
    {"template_builds", "id", "record"},
    {"idempotency_keys", "hash", "outcome", "{%"},
    {"dns_names", "address", "name"},
});

// Goes on past a failure, and gives the first.
Status for_each_sandbox(const std::vector<node::SandboxPtr>& sandboxes, size_t width,
                        const std::function<Status(node::Sandbox&)>& work) {
  return try_each(sandboxes, width,
                  [&](const node::SandboxPtr& sandbox) { return context(work(*sandbox), sandbox->id()); });
}

}  // namespace

std::vector<node::SandboxPtr> Lockdown::sandboxes() const {
  std::vector<node::SandboxPtr> own = node_.all();
  std::erase_if(own, [&](const node::SandboxPtr& sandbox) { return sandbox->tenant() != tenant_; });
  return own;
}

Result<std::vector<node::SnapshotRef>> Lockdown::snapshots() const {
  return node_.services().snapshots.query(node::SnapshotScope::of(node::SnapshotScope::By::tenant, tenant_),
                                          [](const node::SnapshotRecord&) { return true; });
}

Status Lockdown::suspend_sandboxes() {
  std::vector<node::SandboxPtr> active = sandboxes();
  std::erase_if(active, [](const node::SandboxPtr& sandbox) {
    return sandbox->record().machine_id.empty() && sandbox->transitions_waiting() == 0;
  });
  found_work_ = found_work_ || !active.empty();
  // All are frozen before the first is stored, which takes far longer.
  Status frozen = for_each_sandbox(active, kFrozenAtOnce, [](node::Sandbox& sandbox) {
    const node::Turn turn = sandbox.take_turn();
    turn.wait();
    return sandbox.state() == node::State::running ? sandbox.pause(turn, kSyncBeforeFreezeTime) : Status();
  });
  TRY(for_each_sandbox(active, kSealedAtOnce, [](node::Sandbox& sandbox) {
    const node::Turn turn = sandbox.take_turn();
    turn.wait();
    return sandbox.state() == node::State::paused ? sandbox.suspend(turn) : Status();
  }));
  return frozen;
}

void Lockdown::empty_warm_pools() {
  const node::Services& services = node_.services();
  for (const node::WarmPoolStatus& pool : services.warm_pools.list()) {
    const node::SnapshotRef source = services.snapshots.find(pool.snapshot_id.value_or(""));
    if (pool.ready == 0 || !source || source->record().tenant != tenant_) continue;
    found_work_ = true;
    // It cannot fill again without the key.
    services.warm_pools.remove(pool.settings);
    services.warm_pools.set(pool.settings);
  }
}

Status Lockdown::purge_snapshots() {
  node::Snapshots& all = node_.services().snapshots;
  const std::vector<node::SnapshotRef> own = TRY(snapshots());
  // While its parent is in the pool, only what a snapshot changed is stored.
  Status outcome;
  for (const node::SnapshotRef& snapshot : own) {
    if (!all.was_made_here(snapshot->record())) continue;
    if (Status stored = all.make_durable(snapshot); !stored) outcome = std::move(stored);
  }
  for (const node::SnapshotRef& snapshot : own) {
    if (snapshot->record().durable && TRY(all.purge(snapshot))) found_work_ = true;
  }
  return outcome;
}

Result<std::string> Lockdown::seal_text(const std::string& plain) {
  found_work_ = true;
  return encode_json(TRY(Sealed::make(keys_, node::key_domain(tenant_), kLockdownBinding, plain)));
}

Result<std::string> Lockdown::open_text(const std::string& sealed) {
  const Sealed record = TRY(decode_json<Sealed>(sealed));
  return std::string(TRY(record.open(keys_, node::key_domain(tenant_), kLockdownBinding)).reveal());
}

Status Lockdown::edit_environments(const EditEnvironment& edit) {
  for (const node::SandboxPtr& sandbox : sandboxes()) {
    const node::SandboxRecord record = sandbox->record();
    const bool is_ending = record.state == node::State::deleting || record.state == node::State::deleted;
    // A VM's snapshots copy its variables, so it keeps them until it is gone.
    if (is_ending || !record.machine_id.empty()) continue;
    const std::optional<protocol::Environment> edited = TRY(edit(record.origin.env));
    if (!edited) continue;
    TRY(sandbox->update([&](node::SandboxRecord& changed) -> Status {
      changed.origin.env = *edited;
      return {};
    }));
  }
  for (const node::SnapshotRef& snapshot : TRY(snapshots())) {
    if (const auto edited = TRY(edit(snapshot->record().origin.env)))
      TRY(node_.services().snapshots.set_environment(snapshot, *edited));
  }
  return edit_templates(edit);
}

// A version's start command and ready check travel among its variables.
Status Lockdown::edit_templates(const EditEnvironment& edit) {
  const auto edit_version = [&](node::TemplateVersion& version) -> Result<bool> {
    protocol::Environment env = version.origin.env;
    if (!env.contains(kSealedVariables)) env[kStartupVariable] = encode_json(version.startup);
    std::optional<protocol::Environment> edited = TRY(edit(env));
    if (!edited) return false;
    const auto startup = edited->extract(kStartupVariable);
    version.startup = TRY(decode_json<templates::Startup>(startup ? startup.mapped() : "{}"));
    version.origin.env = std::move(*edited);
    return true;
  };
  node::TemplateCatalog& catalog = node_.services().templates;
  for (node::TemplateRecord& listed : catalog.list(tenant_)) {
    if (listed.tenant != tenant_) continue;
    bool needs_edit = false;
    for (node::TemplateVersion& version : listed.versions)
      needs_edit = TRY(edit_version(version)) || needs_edit;
    if (!needs_edit) continue;
    TRY(catalog.change(tenant_, listed.name, [&](node::TemplateRecord& record) -> Status {
      for (node::TemplateVersion& version : record.versions) TRY(edit_version(version));
      return {};
    }));
  }
  return {};
}

Status Lockdown::edit_rows(bool sealed_ones, const EditText& edit) {
  for (const auto& [table, key, column, pattern] : kPrivateColumns) {
    const std::string select =
        concat("SELECT ", key, ", ", column, " FROM ", table, " WHERE tenant = $1 AND ", column,
               " LIKE $3 AND ", column, sealed_ones ? " LIKE $2" : " NOT LIKE $2", " LIMIT 100");
    const std::string update = concat("UPDATE ", table, " SET ", column, " = $2 WHERE ", key, " = $1 AND ",
                                      column, " = $3 AND tenant = $4");
    for (bool has_more = true; has_more;) {
      const std::vector<Row> rows = TRY(database_.query(select, {tenant_, kSealedPattern, pattern}));
      has_more = !rows.empty();
      for (const Row& row : rows) {
        const std::string edited = TRY(edit(row[1]));
        TRY(database_.execute(update, {row[0], edited, row[1], tenant_}));
      }
    }
  }
  return {};
}

// They are copies from the egress log, which keeps them under the tenant's key.
Status Lockdown::forget_outside_effects() {
  for (Operation& operation : TRY(database_.records<Operation>(
           "SELECT record FROM operations WHERE tenant = $1 AND record LIKE $2",
           {tenant_, std::string_view(R"(%"outside_effects":{"requests":[{%)")}))) {
    if (!operation.outcome || !operation.outcome->outside_effects) continue;
    found_work_ = true;
    operation.outcome->outside_effects->requests.clear();
    TRY(database_.execute("UPDATE operations SET record = $2 WHERE id = $1",
                          {operation.id, encode_json(operation)}));
  }
  return {};
}

Status Lockdown::seal_records() {
  TRY(edit_environments(
      [&](const protocol::Environment& env) -> Result<std::optional<protocol::Environment>> {
        if (env.empty() || env.contains(kSealedVariables)) return std::nullopt;
        protocol::Environment sealed;
        sealed[kSealedVariables] = TRY(seal_text(encode_json(env)));
        return sealed;
      }));
  TRY(edit_rows(false, [&](const std::string& plain) { return seal_text(plain); }));
  return forget_outside_effects();
}

Result<bool> Lockdown::put_away(const std::function<Status()>& end_builds) {
  found_work_ = false;
  // One sandbox that cannot be stored must not keep the rest in the clear.
  Status builds_ended;
  std::jthread ending([&] { builds_ended = end_builds(); });
  const Status suspended = suspend_sandboxes();
  ending.join();
  empty_warm_pools();
  const Status purged = purge_snapshots();
  TRY(builds_ended);
  TRY(seal_records());
  TRY(suspended);
  TRY(purged);
  return found_work_;
}

Result<bool> Lockdown::has_sealed_sandboxes() {
  if (!database_.is_shared()) return false;
  return !TRY(database_.query(
                  "SELECT id FROM sandboxes WHERE tenant = $1 AND state NOT IN ('deleting', 'deleted') "
                  "AND jsonb_exists(record::jsonb#>'{origin,env}', $2) LIMIT 1",
                  {tenant_, std::string_view(kSealedVariables)}))
              .empty();
}

Status Lockdown::open_records() {
  TRY(edit_environments(
      [&](const protocol::Environment& env) -> Result<std::optional<protocol::Environment>> {
        const auto sealed = env.find(kSealedVariables);
        if (sealed == env.end()) return std::nullopt;
        return TRY(decode_json<protocol::Environment>(TRY(open_text(sealed->second))));
      }));
  return edit_rows(true, [&](const std::string& sealed) { return open_text(sealed); });
}

}  // namespace space::control
