// One node's part in keeping a store that all nodes write. docs/storage.md has the protocol.
#pragma once

#include "cluster/directory.h"
#include "cluster/ledger.h"
#include "storage/object_store.h"
#include "storage/snapshot_store.h"

namespace space::cluster {

// Ties an object store to this database, since a collector removes all that its own database does not know.
Status claim_store(Database& database, storage::ObjectStore& objects);

// Safe from any thread.
class SharedStore {
 public:
  SharedStore(Database& database, Ledger& ledger, Lease& lease, Directory& directory,
              storage::SnapshotStore& store)
      : database_(database), ledger_(ledger), lease_(lease), directory_(directory), store_(store) {}

  // Learns which packs are about to go, and reports that. Call before the first put, and then often.
  Status follow();
  // Fails with conflict if another node is collecting until the deadline.
  Result<storage::CollectReport> collect(Deadline deadline);
  // The same, if one is due and no other node is at it.
  Status collect_if_due();

 private:
  class Collection;

  Status release_leftovers();
  Result<std::vector<Row>> due_snapshots();
  Status remove_unknown_roots(const Database::Lock& alone);

  Database& database_;
  Ledger& ledger_;
  Lease& lease_;
  Directory& directory_;
  storage::SnapshotStore& store_;
  std::mutex following_;
  std::optional<int64_t> followed_;
};

}  // namespace space::cluster
