#include "storage/snapshot_store.h"

#include "storage/operations.h"

namespace space::storage {

SnapshotStore::SnapshotStore(ObjectStore& objects, KeyRing& keys)
    : chunks_(std::make_unique<ChunkStore>(objects, keys)) {}

SnapshotStore::~SnapshotStore() = default;

Result<PutReport> SnapshotStore::put(const PutRequest& request) {
  return context(put_snapshot(*chunks_, request), "store snapshot ", printable(request.id));
}

Status SnapshotStore::get(std::string_view id, const fs::path& into, const std::optional<Relative>& relative,
                          const std::stop_token& stop) {
  return context(get_snapshot(*chunks_, id, into, relative, stop), "fetch snapshot ", printable(id));
}

Result<std::string> SnapshotStore::metadata(std::string_view id) {
  const Root root = TRY(read_root(*chunks_, id));
  return root.open_metadata(chunks_->keys());
}

Result<uint64_t> SnapshotStore::stored_bytes(const std::string& domain) {
  return chunks_->stored_bytes(domain);
}

Result<std::vector<std::string>> SnapshotStore::list() {
  return list_roots(*chunks_);
}

Status SnapshotStore::remove(std::string_view id) {
  const std::string name = TRY(root_name(id));
  chunks_->forget(std::string(id));
  return chunks_->objects().remove(name);
}

Result<CollectReport> SnapshotStore::collect(const std::stop_token& stop) {
  if (chunks_->is_shared())
    return fail(Code::internal, "a shared store is collected together with its peers");
  const std::scoped_lock lock(upkeep_);
  return context(collect_garbage(*chunks_, stop), "collect garbage");
}

Result<CollectReport> SnapshotStore::collect(Peers& peers, const std::stop_token& stop) {
  if (!chunks_->is_shared()) return fail(Code::internal, "this store has no peers");
  const std::scoped_lock lock(upkeep_);
  return context(collect_shared_garbage(*chunks_, peers, stop), "collect garbage");
}

void SnapshotStore::share() {
  chunks_->share();
}

Status SnapshotStore::avoid(const std::set<std::string>& condemned, uint64_t revision) {
  if (!chunks_->is_shared()) return fail(Code::internal, "this store has no peers");
  chunks_->avoid(condemned, revision);
  return {};
}

uint64_t SnapshotStore::oldest_revision_in_use() {
  return chunks_->oldest_revision_in_use();
}

Result<VerifyReport> SnapshotStore::verify(const std::stop_token& stop) {
  const std::scoped_lock lock(upkeep_);
  return context(verify_store(*chunks_, stop), "verify the store");
}

}  // namespace space::storage
