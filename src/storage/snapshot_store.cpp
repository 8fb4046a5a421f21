#include "storage/snapshot_store.h"

#include "storage/manifest.h"

namespace space::storage {

SnapshotStore::SnapshotStore(ObjectStore& objects, KeyRing& keys)
    : chunks_(std::make_unique<ChunkStore>(objects, keys)) {}

SnapshotStore::~SnapshotStore() = default;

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
  return chunks_->remove_root(std::string(id), TRY(root_name(id)));
}

void SnapshotStore::avoid(const std::set<std::string>& condemned, uint64_t revision) {
  chunks_->avoid(condemned, revision);
}

uint64_t SnapshotStore::oldest_revision_in_use() {
  return chunks_->oldest_revision_in_use();
}

}  // namespace space::storage
