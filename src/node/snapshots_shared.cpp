// In a cluster, the snapshots in memory are copies of those that this node has needed lately.
#include <thread>

#include "node/snapshots.h"

namespace space::node {
namespace {

constexpr Duration kCopyKeptTime = 5min;
constexpr Duration kOthersUploadTime = 2min;
constexpr Duration kOthersUploadLookPeriod = 200ms;

}  // namespace

bool Snapshots::was_made_here(const SnapshotRecord& record) const {
  return shared_ == nullptr || record.epoch == shared_->epoch();
}

void Snapshots::take_newer(Snapshot& snapshot, SnapshotRecord record) {
  const std::scoped_lock lock(snapshot.record_mutex_);
  if (record.version > snapshot.record_.version) snapshot.record_ = std::move(record);
}

Status Snapshots::refresh(const SnapshotScope& scope) {
  if (shared_ == nullptr) return {};
  // Held, so that none is swept meanwhile. One that is added meanwhile is not taken for erased.
  const std::vector<SnapshotRef> known = select([&](const auto& record) { return scope.covers(record); });
  std::vector<SnapshotRecord> stored = TRY(shared_->snapshots_in(scope));
  std::set<std::string> found;
  {
    const std::scoped_lock lock(mutex_);
    for (SnapshotRecord& record : stored) {
      found.insert(record.id);
      SnapshotRef& copy = all_[record.id];
      if (!copy) copy = std::make_shared<Snapshot>(record);
      take_newer(*copy, std::move(record));
      copy->last_read_ = Steady::now();
    }
  }
  SnapshotScope missing;
  for (const SnapshotRef& snapshot : known) {
    if (found.contains(snapshot->id())) continue;
    missing.keys.insert(snapshot->id());
    if (scope.by == SnapshotScope::By::label_name) continue;
    const std::scoped_lock lock(snapshot->record_mutex_);
    snapshot->record_.released = true;
    snapshot->record_.label.reset();
  }
  // They may only have lost their labels.
  return scope.by == SnapshotScope::By::label_name && !missing.keys.empty() ? refresh(missing) : Status();
}

Result<std::vector<SnapshotRef>> Snapshots::query(const SnapshotScope& scope, const Wanted& wanted) {
  TRY(refresh(scope));
  return select([&](const SnapshotRecord& record) { return scope.covers(record) && wanted(record); });
}

Result<SnapshotRef> Snapshots::look_up(const std::string& id) {
  // One that the sweep takes between the two steps is read again, and then has nothing to free.
  for (int tries = 0; tries < 2; ++tries) {
    TRY(refresh(SnapshotScope::of(SnapshotScope::By::id, id)));
    if (SnapshotRef found = find(id)) return found;
  }
  return SnapshotRef();
}

Status Snapshots::await_upload(const SnapshotRef& snapshot) {
  for (const Deadline deadline = after(kOthersUploadTime); Steady::now() < deadline;) {
    TRY(refresh(SnapshotScope::of(SnapshotScope::By::id, snapshot->id())));
    const SnapshotRecord record = snapshot->record();
    if (record.durable) return {};
    if (record.released || stopping_.stop_requested()) break;
    std::this_thread::sleep_for(kOthersUploadLookPeriod);
  }
  return fail(Code::unavailable, "snapshot ", snapshot->id(), " is only on ", snapshot->record().node_id,
              ", which has not stored it");
}

// One download of a template serves all the sandboxes that come from it.
Result<SnapshotRef> Snapshots::fetch_relative(const SnapshotRef& snapshot) {
  const SnapshotRecord wanted = snapshot->record();
  if (wanted.cause != SnapshotCause::of_template) {
    SnapshotRef base = nearest_ancestor(snapshot, [](const SnapshotRecord& record) {
      return record.durable && record.cause == SnapshotCause::of_template;
    });
    if (base) TRY(files(base));
    return base;
  }
  for (const SnapshotRef& sibling : select([&](const SnapshotRecord& record) {
         return record.cause == SnapshotCause::of_template && record.durable && record.fingerprint &&
                record.origin.template_digest == wanted.origin.template_digest;
       })) {
    if (is_in_pool(sibling->id())) return sibling;
  }
  return SnapshotRef();
}

Status Snapshots::refresh_copies() {
  const std::vector<std::string> in_pool = TRY(list_folder(pool_.snapshots()));
  SnapshotScope kept;
  {
    const std::scoped_lock lock(mutex_);
    std::erase_if(all_, [&](const auto& entry) {
      const Snapshot& snapshot = *entry.second;
      // The catalog finds its templates' without asking the ledger.
      const SnapshotRecord record = snapshot.record();
      const bool is_needed = entry.second.use_count() > 1 ||
                             std::ranges::binary_search(in_pool, entry.first) ||
                             (record.cause == SnapshotCause::of_template && !record.released);
      if (is_needed) kept.keys.insert(entry.first);
      return !is_needed && Steady::now() - snapshot.last_read_.load() > kCopyKeptTime;
    });
  }
  return refresh(kept);
}

}  // namespace space::node
