#include "sandboxes/requests/named_snapshots.h"

#include "base/ids.h"

namespace space::sandboxes {
namespace {

std::string with_default_tag(const std::string& name) {
  return name.contains(':') ? name : name + ":default";
}

}  // namespace

Status NamedSnapshots::delete_by_id(const tenants::Principal& principal, const std::string& id) {
  return sandboxes_.delete_snapshot(TRY(sandboxes_.find_snapshot(principal, std::nullopt, id)));
}

Result<std::string> NamedSnapshots::take(const tenants::Principal& principal, const std::string& sandbox_id,
                                         const std::optional<std::string>& name, bool with_memory) {
  std::string label = with_default_tag(name.value_or(to_hex(random_bytes(10))));
  const Order order{principal, new_id(kOperationIdPrefix)};
  // Found first, since the checkpoint takes the label off one of the same sandbox.
  const std::vector<snapshots::SnapshotRecord> holders = TRY(list(principal, label));
  TRY(operations_.await(sandboxes_.checkpoint(order, sandbox_id, label, with_memory)));
  for (const snapshots::SnapshotRecord& holder : holders)
    log::if_failed(delete_by_id(principal, holder.id), "replace the snapshot ", label);
  return label;
}

Result<std::vector<snapshots::SnapshotRecord>> NamedSnapshots::list(
    const tenants::Principal& principal, const std::optional<std::string>& reference) {
  snapshots::Filter filter{.tenant = principal.tenant, .kind = snapshots::Filter::Kind::labelled};
  if (reference) (is_id(snapshots::kSnapshotIdPrefix, *reference) ? filter.id : filter.label) = reference;
  std::vector<snapshots::SnapshotRecord> records = TRY(index_.select(filter));
  // A label with no tag is one sandbox's own, and any number of others may have it too.
  std::erase_if(records, [&](const snapshots::SnapshotRecord& record) {
    const std::string label = record.label.value_or("");
    return filter.label && (reference->contains(':') ? label != reference : !label.contains(':'));
  });
  std::ranges::reverse(records);
  return records;
}

Result<std::optional<std::string>> NamedSnapshots::find(const tenants::Principal& principal,
                                                        const std::string& reference) {
  if (is_id(snapshots::kSnapshotIdPrefix, reference)) return reference;
  for (const snapshots::SnapshotRecord& record : TRY(list(principal, reference))) {
    if (record.label == with_default_tag(reference)) return record.id;
  }
  return std::nullopt;
}

Result<bool> NamedSnapshots::remove(const tenants::Principal& principal, const std::string& reference) {
  const std::vector<snapshots::SnapshotRecord> records = TRY(list(principal, reference));
  for (const snapshots::SnapshotRecord& record : records) TRY(delete_by_id(principal, record.id));
  return !records.empty();
}

}  // namespace space::sandboxes
