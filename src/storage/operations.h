// The long operations of SnapshotStore, which are in put.cpp, get.cpp, collect.cpp and verify.cpp.
#pragma once

#include "storage/manifest.h"
#include "storage/snapshot_store.h"

namespace space::storage {

Result<PutReport> put_snapshot(ChunkStore& store, const PutRequest& request);
Status get_snapshot(ChunkStore& store, std::string_view id, const fs::path& into,
                    const std::optional<Relative>& relative, const std::stop_token& stop);
// Only one of these three may run at a time.
Result<CollectReport> collect_garbage(ChunkStore& store, const std::stop_token& stop);
Result<CollectReport> collect_shared_garbage(ChunkStore& store, Peers& peers, const std::stop_token& stop);
Result<VerifyReport> verify_store(ChunkStore& store, const std::stop_token& stop);

}  // namespace space::storage
