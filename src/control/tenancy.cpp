#include "control/tenancy.h"

namespace space::control {

Tenancy::Tenancy(Control& control, Database& database, keys::StoredKeyRing& keys,
                 storage::ObjectStore& objects, launcher::Launcher& launcher)
    : audit(database),
      tenants(database, control.node.services().admission),
      meter(database, control.node.services().admission, control.fleet),
      gate(control.node, control.sandboxes, meter, audit, control.fleet),
      encryption(
          database, keys, tenants, audit, control.node,
          {.end_builds = [&control](const std::string& tenant) { return control.builds.purge(tenant); },
           .trim_pool = [&launcher] { return launcher.trim_pool(); }}),
      lone_node(database, control.node),
      backups(database, objects, control.node, launcher.folders().state),
      console(database),
      control_(control),
      database_(database),
      housekeeping_(60s, [this] {
        log::if_failed(meter.flush(), "book usage");
        log::if_failed(meter.forget_old(), "forget old usage");
        log::if_failed(audit.forget_old(), "forget old audit entries");
        log::if_failed(console.forget_old(), "forget old sign-ins");
        log::if_failed(encryption.destroy_deleted_keys(), "in the background");
      }) {}

Status Tenancy::load() {
  TRY(tenants.load());
  encryption.forget_deleted_keys();
  return control_.fleet != nullptr ? Status() : lone_node.load();
}

Status Tenancy::reload() {
  TRY(tenants.reload());
  encryption.forget_deleted_keys();
  return {};
}

Status Tenancy::apply_everywhere() {
  return control_.fleet != nullptr ? control_.fleet->catch_up_everywhere() : Status();
}

Result<ApiKey> Tenancy::revoke_key(const std::string& id) {
  ApiKey key = TRY(control_.keys.revoke(id));
  TRY(control_.key_watch.reload());
  TRY(apply_everywhere());
  return key;
}

Status Tenancy::end_work(const std::string& tenant) {
  for (const node::SandboxPtr& sandbox : control_.node.all()) {
    if (sandbox->tenant() != tenant) continue;
    TRY(sandbox->begin_removal(node::EndReason::deleted));
    TRY(sandbox->finish_removal(sandbox->take_turn()));
  }
  return control_.builds.purge(tenant);
}

Status Tenancy::remove_tenant(const std::string& name, bool with_data) {
  TRY(tenants.get(name));
  if (name == kDefaultTenant)
    return fail(Code::conflict, "the tenant default has the operators' keys, and stays");
  const node::Services& services = control_.node.services();
  const auto snapshots = [&] {
    return services.snapshots.query(node::SnapshotScope::of(node::SnapshotScope::By::tenant, name),
                                    [](const node::SnapshotRecord& record) { return !record.released; });
  };
  const uint64_t sandbox_count = TRY(meter.holdings(name)).sandboxes;
  if (const size_t snapshot_count = TRY(snapshots()).size();
      !with_data && sandbox_count + snapshot_count > 0) {
    return fail(Code::conflict, "tenant ", name, " has ", sandbox_count, " sandboxes and ", snapshot_count,
                " snapshots, its templates' included; delete them first, or use force");
  }
  TRY(control_.keys.revoke_all(name));
  TRY(control_.key_watch.reload());
  // For the requests that are already past the gate.
  TRY(tenants.change(name, [](Tenant& tenant) { tenant.quota = {.sandboxes = 0, .stored_bytes = 0}; }));
  TRY(end_work(name));
  if (control_.fleet != nullptr) TRY(control_.fleet->end_work_elsewhere(name));
  TRY(control_.templates.remove_all(name));
  for (const node::SnapshotRef& snapshot : TRY(snapshots())) TRY(services.snapshots.release(snapshot));
  for (const std::string_view table : {"secrets", "credential_references", "dns_names", "sessions",
                                       "template_builds", "idempotency_keys", "operations"})
    TRY(database_.execute(concat("DELETE FROM ", table, " WHERE tenant = $1"), {name}));
  TRY(database_.execute("DELETE FROM sandboxes WHERE tenant = $1 AND deleted_at IS NOT NULL", {name}));
  log::if_failed(database_.erase_old_versions(), "delete tenant ", name);
  TRY(tenants.change(name, [](Tenant& tenant) { tenant.deleted_at = now(); }));
  // From here on, what fails is tried again in the background.
  TRY(encryption.destroy_deleted_keys());
  return apply_everywhere();
}

}  // namespace space::control
