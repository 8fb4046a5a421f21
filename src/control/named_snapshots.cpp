#include "control/named_snapshots.h"

#include "base/ids.h"
#include "control/leases.h"

namespace space::control {
namespace {

std::string with_default_tag(const std::string& name) {
  return name.contains(':') ? name : name + ":default";
}

node::SnapshotScope scope_of(const std::string& tenant, const std::optional<std::string>& reference) {
  using Scope = node::SnapshotScope;
  if (!reference) return Scope::of(Scope::By::tenant, tenant);
  if (is_id(node::kSnapshotIdPrefix, *reference)) return Scope::of(Scope::By::id, *reference);
  return Scope::of(Scope::By::label_name, Scope::label_name(tenant, *reference));
}

Status delete_by_id(Control& control, const Principal& principal, const std::string& id) {
  return control.sandboxes.delete_snapshot(TRY(control.sandboxes.find_snapshot(principal, std::nullopt, id)));
}

}  // namespace

Result<std::string> take_named_snapshot(Control& control, const Principal& principal,
                                        const std::string& sandbox_id, const std::optional<std::string>& name,
                                        bool with_memory) {
  std::string label = with_default_tag(name.value_or(to_hex(random_bytes(10))));
  const Order order{principal, new_id(kOperationIdPrefix)};
  // Found first, since the checkpoint takes the label off one of the same sandbox.
  const std::vector<node::SnapshotRecord> holders = TRY(named_snapshots(control, principal, label));
  TRY(complete(control, control.sandboxes.checkpoint(order, sandbox_id, label, with_memory)));
  for (const node::SnapshotRecord& holder : holders)
    log::if_failed(delete_by_id(control, principal, holder.id), "replace the snapshot ", label);
  return label;
}

Result<std::vector<node::SnapshotRecord>> named_snapshots(Control& control, const Principal& principal,
                                                          const std::optional<std::string>& reference) {
  const auto is_wanted = [&](const node::SnapshotRecord& record) {
    if (record.released || record.tenant != principal.tenant || !record.label) return false;
    if (!reference || record.id == reference) return true;
    // A label with no tag is one sandbox's own, and any number of others may have it too.
    return reference->contains(':') ? record.label == reference : record.label->starts_with(*reference + ':');
  };
  std::vector<node::SnapshotRecord> records;
  for (const node::SnapshotRef& snapshot :
       TRY(control.node.services().snapshots.query(scope_of(principal.tenant, reference), is_wanted)))
    records.push_back(snapshot->record());
  std::ranges::reverse(records);
  return records;
}

Result<std::optional<std::string>> find_named_snapshot(Control& control, const Principal& principal,
                                                       const std::string& reference) {
  if (is_id(node::kSnapshotIdPrefix, reference)) return reference;
  for (const node::SnapshotRecord& record : TRY(named_snapshots(control, principal, reference))) {
    if (record.label == with_default_tag(reference)) return record.id;
  }
  return std::nullopt;
}

Result<bool> delete_named_snapshots(Control& control, const Principal& principal,
                                    const std::string& reference) {
  const std::vector<node::SnapshotRecord> records = TRY(named_snapshots(control, principal, reference));
  for (const node::SnapshotRecord& record : records) TRY(delete_by_id(control, principal, record.id));
  return !records.empty();
}

}  // namespace space::control
