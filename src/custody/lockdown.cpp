#include "custody/lockdown.h"

#include <array>

#include "base/tasks.h"
#include "keys/sealed.h"
#include "tenants/admission.h"

namespace space::custody {
namespace {

// A guest must not be able to put its freeze off.
constexpr Duration kSyncBeforeFreezeTime = 2s;
constexpr size_t kFrozenAtOnce = 256;
constexpr size_t kSealedAtOnce = 4;
// Among the sealed variables of a template, where no variable can have such a name.
constexpr const char* kStartupVariable = "=startup";
constexpr std::string_view kLockdownBinding = "record";

// A column that may quote what a tenant ran or sent. Its table has a column `tenant`.
struct PrivateColumn {
  std::string_view table;
  std::string_view key;
  std::string_view column;
  std::string_view begins;  // How the values that are private begin.
};
constexpr auto kPrivateColumns = std::to_array<PrivateColumn>({
    {"sessions", "id", "record"},
    {"template_builds", "id", "record"},
    {"idempotency_keys", "hash", "outcome", "{"},
    {"dns_names", "address", "name"},
});
// What such a column holds while its value is in the table sealed_values.
constexpr std::string_view kTakenOut = "{}";

// Goes on past a failure, and gives the first.
Status for_each_sandbox(const std::vector<sandboxes::SandboxPtr>& sandboxes, size_t width,
                        const std::function<Status(sandboxes::Sandbox&)>& work) {
  return try_each(sandboxes, width, [&](const sandboxes::SandboxPtr& sandbox) {
    return context(work(*sandbox), sandbox->id());
  });
}

}  // namespace

std::vector<sandboxes::SandboxPtr> Lockdown::sandboxes() const {
  std::vector<sandboxes::SandboxPtr> own = holders_.node.all();
  std::erase_if(own, [&](const sandboxes::SandboxPtr& sandbox) { return sandbox->tenant() != tenant_; });
  return own;
}

Result<std::vector<snapshots::SnapshotRef>> Lockdown::snapshots() const {
  return holders_.snapshots.query({.tenant = tenant_, .with_released = true});
}

Status Lockdown::suspend_sandboxes() {
  std::vector<sandboxes::SandboxPtr> active = sandboxes();
  std::erase_if(active, [](const sandboxes::SandboxPtr& sandbox) {
    return sandbox->record().machine_id.empty() && sandbox->transitions_waiting() == 0;
  });
  found_work_ = found_work_ || !active.empty();
  // All are frozen before the first is stored, which takes far longer.
  Status frozen = for_each_sandbox(active, kFrozenAtOnce, [](sandboxes::Sandbox& sandbox) {
    const sandboxes::Turn turn = sandbox.take_turn();
    turn.wait();
    return sandbox.state() == sandboxes::State::running ? sandbox.pause(turn, kSyncBeforeFreezeTime)
                                                        : Status();
  });
  TRY(for_each_sandbox(active, kSealedAtOnce, [](sandboxes::Sandbox& sandbox) {
    const sandboxes::Turn turn = sandbox.take_turn();
    turn.wait();
    return sandbox.state() == sandboxes::State::paused ? sandbox.suspend(turn) : Status();
  }));
  return frozen;
}

Status Lockdown::purge_snapshots() {
  snapshots::Snapshots& all = holders_.snapshots;
  const std::vector<snapshots::SnapshotRef> own = TRY(snapshots());
  // While its parent is in the pool, only what a snapshot changed is stored.
  Status outcome;
  for (const snapshots::SnapshotRef& snapshot : own) {
    if (!all.was_made_here(snapshot->record().epoch) || !all.is_in_pool(snapshot->id())) continue;
    if (Status stored = all.make_durable(snapshot); !stored) outcome = std::move(stored);
  }
  for (const snapshots::SnapshotRef& snapshot : own) {
    if (snapshot->record().durable && TRY(all.purge(snapshot))) found_work_ = true;
  }
  return outcome;
}

Result<std::string> Lockdown::seal_text(const std::string& plain) {
  found_work_ = true;
  return encode_json(TRY(keys::Sealed::make(keys_, tenants::key_domain(tenant_), kLockdownBinding, plain)));
}

Result<std::string> Lockdown::open_text(const std::string& sealed) {
  const keys::Sealed record = TRY(decode_json<keys::Sealed>(sealed));
  return std::string(TRY(record.open(keys_, tenants::key_domain(tenant_), kLockdownBinding)).reveal());
}

Result<bool> Lockdown::seal_origin(snapshots::Origin& origin, snapshots::Startup* startup) {
  if (origin.sealed_env || (origin.env.empty() && startup == nullptr)) return false;
  protocol::Environment plain = std::exchange(origin.env, {});
  if (startup != nullptr) plain[kStartupVariable] = encode_json(std::exchange(*startup, {}));
  origin.sealed_env = TRY(seal_text(encode_json(plain)));
  return true;
}

Result<bool> Lockdown::open_origin(snapshots::Origin& origin, snapshots::Startup* startup) {
  if (!origin.sealed_env) return false;
  origin.env = TRY(decode_json<protocol::Environment>(TRY(open_text(*origin.sealed_env))));
  origin.sealed_env.reset();
  const auto sealed_startup = origin.env.extract(kStartupVariable);
  if (sealed_startup && startup != nullptr)
    *startup = TRY(decode_json<snapshots::Startup>(sealed_startup.mapped()));
  return true;
}

Status Lockdown::edit_origins(EditOrigin edit) {
  // A sandbox's and a snapshot's copy of their template's startup are as private as the template's own.
  const auto edit_copy = [&](auto& record) {
    return (this->*edit)(record.origin, record.startup ? &*record.startup : nullptr);
  };
  for (const sandboxes::SandboxPtr& sandbox : sandboxes()) {
    sandboxes::SandboxRecord record = sandbox->record();
    // A VM's snapshots copy its variables, so it keeps them until it is gone.
    if (is_ending(record.state) || !record.machine_id.empty() || !TRY(edit_copy(record))) continue;
    TRY(sandbox->update([&](sandboxes::SandboxRecord& changed) -> Status {
      std::tie(changed.origin.env, changed.origin.sealed_env, changed.startup) =
          std::tie(record.origin.env, record.origin.sealed_env, record.startup);
      return {};
    }));
  }
  for (const snapshots::SnapshotRef& snapshot : TRY(snapshots())) {
    snapshots::SnapshotRecord record = snapshot->record();
    if (!TRY(edit_copy(record))) continue;
    TRY(holders_.snapshots.edit(
        snapshot, db::Survives::server_crash, [&](snapshots::SnapshotRecord& changed) {
          std::tie(changed.origin, changed.startup) = std::tie(record.origin, record.startup);
        }));
  }
  return edit_templates(edit);
}

Status Lockdown::edit_templates(EditOrigin edit) {
  const auto edit_versions = [&](templates::TemplateRecord& record) -> Result<bool> {
    bool has_changed = false;
    for (templates::TemplateVersion& version : record.versions)
      has_changed = TRY((this->*edit)(version.origin, &version.startup)) || has_changed;
    return has_changed;
  };
  for (templates::TemplateRecord& listed : holders_.catalog.list(tenant_)) {
    if (listed.tenant != tenant_ || !TRY(edit_versions(listed))) continue;
    TRY(holders_.catalog.change(tenant_, listed.name, [&](templates::TemplateRecord& record) -> Status {
      TRY(edit_versions(record));
      return {};
    }));
  }
  return {};
}

Status Lockdown::seal_rows() {
  db::Database& database = holders_.database;
  for (const PrivateColumn& kind : kPrivateColumns) {
    const std::string select =
        concat("SELECT ", kind.key, ", ", kind.column, " FROM ", kind.table, " WHERE tenant = $1 AND ",
               kind.key, " > $2 AND ", kind.column, " <> $3 ORDER BY 1 LIMIT 100");
    const std::string take_out =
        concat("UPDATE ", kind.table, " SET ", kind.column, " = $4 WHERE tenant = $1 AND ", kind.key,
               " = $2 AND ", kind.column, " = $3 RETURNING 1");
    for (std::string last;;) {
      const auto page = TRY(database.rows<std::string, std::string>(select, {tenant_, last, kTakenOut}));
      if (page.empty()) break;
      for (const auto& row : page) {
        last = std::get<0>(row);
        const std::string& plain = std::get<1>(row);
        if (!plain.starts_with(kind.begins)) continue;
        const std::string sealed = TRY(seal_text(plain));
        TRY(database.transaction(db::Survives::server_crash, [&]() -> Status {
          if (!TRY(database.any(take_out, {tenant_, last, plain, kTakenOut}))) return {};
          return database.execute(
              "INSERT INTO sealed_values VALUES ($1, $2, $3, $4) "
              "ON CONFLICT (tenant, source, id) DO UPDATE SET sealed = $4",
              {tenant_, kind.table, last, sealed});
        }));
      }
    }
  }
  return {};
}

Status Lockdown::open_rows() {
  db::Database& database = holders_.database;
  for (const PrivateColumn& kind : kPrivateColumns) {
    const std::string put_back =
        concat("UPDATE ", kind.table, " SET ", kind.column, " = $3 WHERE tenant = $1 AND ", kind.key,
               " = $2 AND ", kind.column, " = $4");
    for (bool has_more = true; has_more;) {
      const auto page = TRY(database.rows<std::string, std::string>(
          "SELECT id, sealed FROM sealed_values WHERE tenant = $1 AND source = $2 LIMIT 100",
          {tenant_, kind.table}));
      has_more = !page.empty();
      for (const auto& row : page) {
        const std::string& id = std::get<0>(row);
        const std::string plain = TRY(open_text(std::get<1>(row)));
        TRY(database.transaction(db::Survives::server_crash, [&]() -> Status {
          TRY(database.execute(put_back, {tenant_, id, plain, kTakenOut}));
          return database.execute("DELETE FROM sealed_values WHERE tenant = $1 AND source = $2 AND id = $3",
                                  {tenant_, kind.table, id});
        }));
      }
    }
  }
  return {};
}

Result<bool> Lockdown::put_away() {
  found_work_ = false;
  // One sandbox that cannot be stored must not keep the rest in the clear.
  Status suspended;
  Status builds_ended;
  side_by_side([&] { suspended = suspend_sandboxes(); },
               [&] { builds_ended = holders_.builds.purge(tenant_); });
  // They cannot fill again without the key.
  if (holders_.warm_pools.empty_those_of(tenant_)) found_work_ = true;
  const Status purged = purge_snapshots();
  TRY(builds_ended);
  TRY(edit_origins(&Lockdown::seal_origin));
  TRY(seal_rows());
  // They are copies from the egress log, which keeps them under the tenant's key.
  if (TRY(holders_.operations.forget_requests(tenant_))) found_work_ = true;
  TRY(suspended);
  TRY(purged);
  return found_work_;
}

Status Lockdown::open_records() {
  TRY(edit_origins(&Lockdown::open_origin));
  return open_rows();
}

}  // namespace space::custody
