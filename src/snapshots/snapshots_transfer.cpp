// Between the pool and the store.
#include <thread>

#include "base/crash_point.h"
#include "base/log.h"
#include "base/tasks.h"
#include "snapshots/snapshots.h"

namespace space::snapshots {
namespace {

constexpr size_t kUploadsAtOnce = 4;
constexpr Duration kUploadRetryTime = 15s;
constexpr Duration kOthersUploadTime = 2min;
constexpr Duration kOthersUploadLookPeriod = 200ms;

}  // namespace

// With one, only what differs is fetched.
Result<SnapshotRef> Snapshots::relative_in_pool(const SnapshotRecord& wanted) {
  const auto is_near = [&](const Ancestor& link) { return link.durable && is_in_pool(link.id); };
  if (SnapshotRef near = TRY(nearest(wanted.id, is_near))) return near;
  if (wanted.cause == SnapshotCause::of_template) {
    for (SnapshotRef& sibling : TRY(query({.template_digest = wanted.origin.template_digest}))) {
      const SnapshotRecord record = sibling->record();
      if (record.durable && record.fingerprint && is_in_pool(record.id)) return std::move(sibling);
    }
    return SnapshotRef();
  }
  // One download of a template serves all the sandboxes that come from it.
  const SnapshotRef base =
      TRY(nearest(wanted.id, [](const Ancestor& link) { return link.durable && link.is_template; }));
  return base && files(base) ? base : nullptr;
}

Result<fs::path> Snapshots::files(const SnapshotRef& snapshot) {
  const std::string& id = snapshot->id();
  TRY(admission_.check_key(snapshot->record().tenant, tenants::Work::new_work));
  const KeyedMutex::Lock alone(changing_files_, id);
  note_use(id);
  if (is_in_pool(id)) return folder_of(id);

  TRY(pool_.require_room());
  if (!was_made_here(snapshot->record().epoch)) TRY(await_upload(snapshot));
  const SnapshotRef near = TRY(relative_in_pool(snapshot->record()));
  std::optional<storage::Relative> relative;
  if (near) relative = {near->id(), folder_of(near->id())};
  TRY(write_files(
      id, [&](const fs::path& draft) { return store_.get(id, draft, relative, stopping_.get_token()); }));
  return folder_of(id);
}

Status Snapshots::upload(const SnapshotRef& snapshot, const SnapshotRef& base) {
  const std::scoped_lock lock(snapshot->upload_mutex_);
  if (snapshot->record().durable) return {};
  // The record is synced first, so that the store never holds a snapshot that the index does not know.
  TRY(edit(snapshot, db::Survives::host_crash, [](SnapshotRecord&) {}));
  const SnapshotRecord record = snapshot->record();
  if (record.durable) return {};
  storage::PutRequest request{.id = record.id,
                              .domain = tenants::key_domain(record.tenant),
                              .folder = folder_of(record.id),
                              .metadata = encode_json(record),
                              .stop = stopping_.get_token()};
  if (base) request.parent = {base->id(), folder_of(base->id())};
  TRY(sync_tree(request.folder));
  TRY(sync_path(pool_.snapshots()));
  const storage::PutReport report = TRY(store_.put(request));
  crash_point("snapshot.stored");
  return edit(snapshot, db::Survives::host_crash, [&](SnapshotRecord& edited) {
    edited.durable = true;
    edited.stored_bytes = report.added_bytes;
  });
}

Status Snapshots::await_upload(const SnapshotRef& snapshot) {
  for (const Deadline deadline = after(kOthersUploadTime); !snapshot->record().durable;) {
    const bool may_come = TRY(find(snapshot->id())) && !snapshot->record().released;
    if (snapshot->record().durable) break;
    if (!may_come || stopping_.stop_requested() || Steady::now() > deadline) {
      return fail(Code::unavailable, "snapshot ", snapshot->id(), " is only on ", snapshot->record().node_id,
                  ", which has not stored it");
    }
    std::this_thread::sleep_for(kOthersUploadLookPeriod);
  }
  return {};
}

Status Snapshots::make_durable(const SnapshotRef& snapshot) {
  if (snapshot->record().durable) return {};
  if (!was_made_here(snapshot->record().epoch)) return await_upload(snapshot);
  // A template is uploaded when first needed, so that its sandboxes' snapshots can point into it.
  const SnapshotRef base = TRY(nearest(snapshot->id(), [&](const Ancestor& link) {
    const bool is_own_template = link.is_template && was_made_here(link.epoch) && is_in_pool(link.id);
    return link.id != snapshot->id() && (link.durable || is_own_template);
  }));
  if (base) TRY(make_durable(base));
  return upload(snapshot, base);
}

std::vector<SnapshotRecord> Snapshots::pending_uploads() {
  std::vector<SnapshotRecord> pending =
      index_
          .select(
              {.unstored_of_epoch = writer_.epoch, .kind = Filter::Kind::of_sandboxes, .with_released = true})
          .value_or(std::vector<SnapshotRecord>());
  std::erase_if(pending, [&](const SnapshotRecord& record) { return record.released && !held(record.id); });
  return pending;
}

Duration Snapshots::upload_lag() {
  const std::vector<SnapshotRecord> pending = pending_uploads();
  return pending.empty() ? Duration() : std::max(now() - pending.front().created_at, Duration());
}

void Snapshots::upload_pending() {
  if (Steady::now() < next_upload_) return;
  // One sandbox's go in order, so that each stores only what differs from the last.
  std::vector<std::vector<std::string>> lines;
  std::map<std::string, size_t> line_of;
  for (const SnapshotRecord& record : pending_uploads()) {
    const auto [line, is_new] = line_of.try_emplace(record.sandbox_id, lines.size());
    (is_new ? lines.emplace_back() : lines[line->second]).push_back(record.id);
  }
  std::atomic<bool> has_failed = false;
  std::ignore = until_failure(lines.size(), kUploadsAtOnce, [&](size_t line) -> Status {
    // Each is taken only in its turn, so that one deleted meanwhile is not kept just to be uploaded.
    for (const std::string& id : lines[line]) {
      const bool is_held = held(id) != nullptr;
      const SnapshotRef snapshot = find(id).value_or(nullptr);
      if (!snapshot || (snapshot->record().released && !is_held) || !is_in_pool(id)) continue;
      Status stored = make_durable(snapshot);
      if (stored || stopping_.stop_requested()) continue;
      log::if_failed(stored, "in the background");
      has_failed = true;
      if (stored.error().code == Code::unavailable || stored.error().code == Code::timed_out) return stored;
    }
    return {};
  });
  if (has_failed) next_upload_ = after(kUploadRetryTime);
}

}  // namespace space::snapshots
