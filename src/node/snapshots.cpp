#include "node/snapshots.h"

#include "base/ids.h"
#include "base/log.h"
#include "base/undo.h"
#include "node/admission.h"
#include "node/crash_point.h"

namespace space::node {
namespace {

constexpr Duration kUploadRetryTime = 15s;
// Files that were just asked for may be about to be restored from.
constexpr Duration kEvictionGrace = 5min;

// Putting a sandbox away is never refused: that would lose it, or keep it running.
Status admit_snapshot(Admission& admission, const SnapshotRecord& record) {
  const SnapshotCause cause = record.cause;
  if (cause == SnapshotCause::suspend || cause == SnapshotCause::stop || cause == SnapshotCause::crash)
    return {};
  TRY(admission.check_key(record.tenant, cause == SnapshotCause::rolling ? Work::under_way : Work::new_work));
  return admission.check_storage(record.tenant);
}

Status sync_files(const fs::path& folder) {
  for (const std::string& name : TRY(list_folder(folder))) TRY(sync_path(folder / name));
  TRY(sync_path(folder));
  return sync_path(folder.parent_path());
}

}  // namespace

Status Snapshots::load() {
  const bool host_restarted = TRY(pool_.host_restarted());
  std::vector<SnapshotRecord> lost;
  for (SnapshotRecord& record : TRY(ledger_.snapshots())) {
    if (!record.durable && was_made_here(record) && (host_restarted || !is_in_pool(record.id))) {
      lost.push_back(std::move(record));
    } else {
      const auto snapshot = std::make_shared<Snapshot>(std::move(record));
      all_[snapshot->id()] = snapshot;
    }
  }
  // Newest first, so that each one's children pass to its parent in turn.
  for (auto record = lost.rbegin(); record != lost.rend(); ++record) {
    if (Status removed = remove(*record); !removed) {
      log::if_failed(removed, "remove the lost snapshot ", record->id);
      TRY(ledger_.erase_snapshot(record->id));
    }
  }
  const std::vector<std::string> in_pool = TRY(list_folder(pool_.snapshots()));
  TRY(refresh({.keys = {in_pool.begin(), in_pool.end()}}));
  for (const std::string& name : in_pool) {
    const SnapshotRef known = find(name);
    if (!known || !(known->record().durable || was_made_here(known->record())))
      TRY(remove_tree(pool_.snapshots() / name));
  }
  return pool_.note_boot();
}

Status Snapshots::write_files(const std::string& id,
                              const std::function<Status(const vmm::SnapshotFiles&)>& fill) {
  const vmm::SnapshotFiles draft{pool_.snapshots() / concat(id, ".draft")};
  const Undo discard([&] { log::if_failed(remove_tree(draft.folder), id); });
  TRY(make_folder(draft.folder));
  TRY(fill(draft));
  crash_point("snapshot.written");
  return rename_path(draft.folder, files_of(id).folder);
}

Status Snapshots::drop_files(const std::string& id) {
  // Renamed first, so that a folder with a snapshot's name is always whole.
  const fs::path doomed = pool_.snapshots() / concat(id, ".dropped");
  if (is_in_pool(id)) TRY(rename_path(files_of(id).folder, doomed));
  return remove_tree(doomed);
}

Result<SnapshotRef> Snapshots::add(SnapshotRecord record,
                                   const std::function<Status(const vmm::SnapshotFiles&)>& fill) {
  TRY(admit_snapshot(admission_, record));
  // A disk alone is only a reflink, and may be all that is left of a sandbox.
  if (record.fingerprint) TRY(pool_.require_room());
  record.id = new_id(kSnapshotIdPrefix);
  record.created_at = now();
  if (shared_ != nullptr) {
    record.node_id = shared_->node_id();
    record.epoch = shared_->epoch();
  }
  TRY(context(write_files(record.id, fill), "take a snapshot"));
  if (Status saved = ledger_.save(record, Survives::server_crash); !saved) {
    log::if_failed(drop_files(record.id), record.id);
    return Failure(saved.error());
  }
  const std::scoped_lock lock(mutex_);
  // A refresh may have found it first.
  SnapshotRef& snapshot = all_[record.id];
  if (!snapshot) snapshot = std::make_shared<Snapshot>(std::move(record));
  snapshot->last_used_ = Steady::now();
  return snapshot;
}

SnapshotRef Snapshots::find(const std::string& id) const {
  const std::scoped_lock lock(mutex_);
  const auto found = all_.find(id);
  return found == all_.end() ? nullptr : found->second;
}

std::vector<SnapshotRef> Snapshots::select(const Wanted& wanted) const {
  std::vector<SnapshotRef> selected;
  const std::scoped_lock lock(mutex_);
  for (const auto& [id, snapshot] : all_) {
    const std::scoped_lock reading(snapshot->record_mutex_);
    if (wanted(snapshot->record_)) selected.push_back(snapshot);
  }
  return selected;
}

SnapshotRef Snapshots::nearest_ancestor(const SnapshotRef& snapshot, const Wanted& wanted) const {
  for (SnapshotRef older = find(snapshot->record().parent_id); older;
       older = find(older->record().parent_id)) {
    if (wanted(older->record())) return older;
  }
  return nullptr;
}

SnapshotRecord Snapshots::as_users_see(const SnapshotRef& snapshot) const {
  const SnapshotRef parent = nearest_ancestor(snapshot, [](const SnapshotRecord& record) {
    return !record.released && record.cause != SnapshotCause::of_template;
  });
  SnapshotRecord record = snapshot->record();
  record.parent_id = parent ? parent->id() : "";
  return record;
}

Status Snapshots::change(const SnapshotRef& snapshot, Survives what,
                         const std::function<void(SnapshotRecord&)>& edit) {
  if (shared_ != nullptr) {
    take_newer(*snapshot, TRY(shared_->edit_snapshot(snapshot->id(), edit)));
    return {};
  }
  const std::scoped_lock changing(snapshot->change_mutex_);
  SnapshotRecord edited = snapshot->record();
  edit(edited);
  TRY(ledger_.save(edited, what));
  const std::scoped_lock lock(snapshot->record_mutex_);
  snapshot->record_ = std::move(edited);
  return {};
}

Status Snapshots::release(const SnapshotRef& snapshot) {
  const Status released = change(snapshot, Survives::server_crash, [](SnapshotRecord& record) {
    record.released = true;
    record.label.reset();
  });
  // Another node may have erased it.
  return released || released.error().code == Code::not_found ? Status() : released;
}

Status Snapshots::keep(const SnapshotRef& snapshot) {
  return change(snapshot, Survives::server_crash, [](SnapshotRecord& record) { record.kept = true; });
}

Status Snapshots::set_label(const SnapshotRef& snapshot, const std::optional<std::string>& label) {
  return change(snapshot, Survives::host_crash, [&](SnapshotRecord& record) { record.label = label; });
}

Status Snapshots::set_environment(const SnapshotRef& snapshot, const protocol::Environment& env) {
  return change(snapshot, Survives::server_crash, [&](SnapshotRecord& record) { record.origin.env = env; });
}

Result<bool> Snapshots::purge(const SnapshotRef& snapshot) {
  const std::scoped_lock lock(snapshot->download_mutex_);
  if (!is_in_pool(snapshot->id())) return false;
  TRY(make_durable(snapshot));
  TRY(drop_files(snapshot->id()));
  return true;
}

Result<vmm::SnapshotFiles> Snapshots::files(const SnapshotRef& snapshot) {
  TRY(admission_.check_key(snapshot->record().tenant, Work::new_work));
  vmm::SnapshotFiles local = files_of(snapshot->id());
  const std::scoped_lock lock(snapshot->download_mutex_);
  snapshot->last_used_ = Steady::now();
  if (path_exists(local.folder)) return local;

  TRY(pool_.require_room());
  std::optional<storage::Relative> relative;
  if (shared_ != nullptr) TRY(await_upload(snapshot));
  SnapshotRef near = nearest_ancestor(
      snapshot, [&](const SnapshotRecord& record) { return record.durable && is_in_pool(record.id); });
  if (!near && shared_ != nullptr) near = TRY(fetch_relative(snapshot));
  if (near) relative = {near->id(), files_of(near->id()).folder};
  TRY(write_files(snapshot->id(), [&](const vmm::SnapshotFiles& draft) {
    return store_.get(snapshot->id(), draft.folder, relative, stopping_.get_token());
  }));
  return local;
}

Status Snapshots::upload(const SnapshotRef& snapshot, const SnapshotRef& base) {
  const std::scoped_lock lock(snapshot->upload_mutex_);
  const SnapshotRecord record = snapshot->record();
  if (record.durable) return {};
  storage::PutRequest request{.id = record.id,
                              .domain = key_domain(record.tenant),
                              .folder = files_of(record.id).folder,
                              .metadata = encode_json(record),
                              .stop = stopping_.get_token()};
  if (base) request.parent = {base->id(), files_of(base->id()).folder};
  // The record goes first, so that the store never holds a snapshot that the ledger does not know.
  TRY(change(snapshot, Survives::host_crash, [](SnapshotRecord&) {}));
  TRY(sync_files(request.folder));
  const storage::PutReport report = TRY(store_.put(request));
  crash_point("snapshot.stored");
  return change(snapshot, Survives::host_crash, [&](SnapshotRecord& edited) {
    edited.durable = true;
    edited.stored_bytes = report.added_bytes;
  });
}

Status Snapshots::make_durable(const SnapshotRef& snapshot) {
  if (snapshot->record().durable) return {};
  if (!was_made_here(snapshot->record())) return await_upload(snapshot);
  TRY(refresh(SnapshotScope::of(SnapshotScope::By::id, snapshot->id())));
  // A template is uploaded when first needed, so that its sandboxes' snapshots can point into it.
  const SnapshotRef base = nearest_ancestor(snapshot, [&](const SnapshotRecord& record) {
    return record.durable || (record.cause == SnapshotCause::of_template && was_made_here(record));
  });
  if (base) TRY(make_durable(base));
  return upload(snapshot, base);
}

void Snapshots::upload_pending() {
  if (Steady::now() < next_upload_) return;
  std::vector<std::string> pending;
  for (const SnapshotRef& snapshot : select([](const SnapshotRecord& record) {
         return !record.durable && record.cause != SnapshotCause::of_template;
       })) {
    if (is_in_pool(snapshot->id())) pending.push_back(snapshot->id());
  }
  // By id, so that one deleted meanwhile is not kept alive just to be uploaded.
  for (const std::string& id : pending) {
    const SnapshotRef snapshot = find(id);
    const Status stored = snapshot ? make_durable(snapshot) : Status();
    if (stored || stopping_.stop_requested()) continue;
    log::if_failed(stored, "in the background");
    next_upload_ = after(kUploadRetryTime);
    if (stored.error().code == Code::unavailable || stored.error().code == Code::timed_out) return;
  }
}

Status Snapshots::remove(const SnapshotRecord& record) {
  if (shared_ != nullptr) {
    TRY(drop_files(record.id));
    // Other nodes may be using a durable one, so that is left to whichever collects the store's garbage.
    return !record.durable && was_made_here(record) ? ledger_.erase_snapshot(record.id) : Status();
  }
  for (const SnapshotRef& child :
       select([&](const SnapshotRecord& other) { return other.parent_id == record.id; })) {
    TRY(change(child, Survives::server_crash,
               [&](SnapshotRecord& edited) { edited.parent_id = record.parent_id; }));
  }
  TRY(drop_files(record.id));
  crash_point("collect.dropped");
  // No power cut may bring back a ledger that still counts on it. A full disk must not stop the removal.
  log::if_failed(ledger_.save(record, Survives::host_crash), record.id);
  TRY(store_.remove(record.id));
  crash_point("collect.unstored");
  return ledger_.erase_snapshot(record.id);
}

Result<size_t> Snapshots::sweep() {
  std::vector<SnapshotRef> unheld;
  {
    const std::scoped_lock lock(mutex_);
    std::erase_if(all_, [&](const auto& entry) {
      const std::scoped_lock reading(entry.second->record_mutex_);
      const SnapshotRecord& record = entry.second->record_;
      // In a cluster a copy with nothing to free stays, as a link between its relatives.
      const bool goes =
          entry.second.use_count() == 1 && record.released &&
          (shared_ == nullptr || is_in_pool(record.id) || (!record.durable && was_made_here(record)));
      if (goes) unheld.push_back(entry.second);
      return goes;
    });
  }
  // The pool's room is given back even while the store cannot be reached.
  for (const SnapshotRef& snapshot : unheld) log::if_failed(drop_files(snapshot->id()), snapshot->id());
  const size_t count = unheld.size();
  Status removed;
  // Newest first, so that each one's children pass to its parent in turn.
  while (!unheld.empty() && (removed = remove(unheld.back()->record()))) unheld.pop_back();
  const std::scoped_lock lock(mutex_);
  for (const SnapshotRef& left : unheld) all_[left->id()] = left;
  TRY(removed);
  return count;
}

void Snapshots::evict() {
  if (!pool_.is_tight()) return;
  std::vector<std::pair<Steady::time_point, SnapshotRef>> by_use;
  for (const SnapshotRef& snapshot : select([](const SnapshotRecord& record) {
         return record.durable &&
                (record.cause != SnapshotCause::of_template || record.origin.template_name != "base");
       })) {
    by_use.emplace_back(snapshot->last_used_, snapshot);
  }
  std::ranges::sort(by_use);
  for (const auto& [used, snapshot] : by_use) {
    const std::unique_lock lock(snapshot->download_mutex_, std::try_to_lock);
    const Steady::time_point last_used = snapshot->last_used_;
    if (!lock || (last_used != Steady::time_point() && Steady::now() - last_used < kEvictionGrace)) continue;
    log::if_failed(drop_files(snapshot->id()), "evict ", snapshot->id());
    if (!pool_.is_tight()) return;
  }
}

}  // namespace space::node
