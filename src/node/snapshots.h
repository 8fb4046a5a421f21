// Every snapshot of this node: files in the pool for speed, chunks in the store for safety.
//
// No snapshot needs another, so any can be deleted. Deleting only marks it released. It is removed once
// nobody holds a reference to it, which is why deleting one harms no sandbox that would wake from it.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "node/shared_ledger.h"
#include "storage/pool.h"
#include "storage/snapshot_store.h"

namespace space::node {

class Admission;

class Snapshot {
 public:
  explicit Snapshot(SnapshotRecord record) : id_(record.id), record_(std::move(record)) {}

  const std::string& id() const { return id_; }
  SnapshotRecord record() const {
    const std::scoped_lock lock(record_mutex_);
    return record_;
  }

 private:
  friend class Snapshots;

  const std::string id_;
  mutable std::mutex record_mutex_;
  SnapshotRecord record_;
  std::mutex change_mutex_;
  std::mutex upload_mutex_;
  std::mutex download_mutex_;
  std::atomic<Steady::time_point> last_used_;
  std::atomic<Steady::time_point> last_read_ = Steady::now();
};

// Holding one keeps the snapshot.
using SnapshotRef = std::shared_ptr<Snapshot>;

class Snapshots {
 public:
  using Wanted = std::function<bool(const SnapshotRecord&)>;

  Snapshots(Ledger& ledger, const storage::Pool& pool, storage::SnapshotStore& store, Admission& admission,
            SharedLedger* shared = nullptr)
      : ledger_(ledger), shared_(shared), pool_(pool), store_(store), admission_(admission) {}

  // Reads the ledger, and removes what a crash left half made.
  Status load();

  // Has `fill` write the files of a new snapshot, which gets its id and time here.
  Result<SnapshotRef> add(SnapshotRecord record,
                          const std::function<Status(const vmm::SnapshotFiles&)>& fill);

  // Oldest first, and as the ledger has them now.
  Result<std::vector<SnapshotRef>> query(const SnapshotScope& scope, const Wanted& wanted);
  // Null if the ledger has none.
  Result<SnapshotRef> look_up(const std::string& id);
  // In a cluster, the next two know only those that this node has made or refreshed lately.
  Status refresh(const SnapshotScope& scope);
  // Null if there is none. Released ones are found too.
  SnapshotRef find(const std::string& id) const;
  // Oldest first.
  std::vector<SnapshotRef> select(const Wanted& wanted) const;
  bool is_in_pool(const std::string& id) const { return path_exists(files_of(id).folder); }
  // Until it is durable, no other node can read it.
  bool was_made_here(const SnapshotRecord& record) const;

  // Its record, with the nearest ancestor that users can see as the parent, or none.
  SnapshotRecord as_users_see(const SnapshotRef& snapshot) const;

  // Fetches them from the store if the pool lacks them.
  Result<vmm::SnapshotFiles> files(const SnapshotRef& snapshot);
  Status make_durable(const SnapshotRef& snapshot);
  Status release(const SnapshotRef& snapshot);
  // Retention passes over it from now on.
  Status keep(const SnapshotRef& snapshot);
  Status set_label(const SnapshotRef& snapshot, const std::optional<std::string>& label);
  Status set_environment(const SnapshotRef& snapshot, const protocol::Environment& env);
  // Leaves it in the store alone. Gives whether the pool had it.
  Result<bool> purge(const SnapshotRef& snapshot);

  // Background work, from one thread at a time.
  void upload_pending();
  // Removes the released snapshots that nobody holds, and gives their count.
  Result<size_t> sweep();
  // While the pool is short of room, drops the least used files that the store also has.
  void evict();
  // Learns what other nodes have deleted, and forgets the copies that nothing here needs.
  Status refresh_copies();

  // Cuts short the uploads and downloads under way.
  void stop() { stopping_.request_stop(); }

  storage::SnapshotStore& store() { return store_; }
  // Null on one machine.
  SharedLedger* shared() const { return shared_; }

 private:
  vmm::SnapshotFiles files_of(const std::string& id) const { return {pool_.snapshots() / id}; }
  Status change(const SnapshotRef& snapshot, Survives what, const std::function<void(SnapshotRecord&)>& edit);
  Status write_files(const std::string& id, const std::function<Status(const vmm::SnapshotFiles&)>& fill);
  Status upload(const SnapshotRef& snapshot, const SnapshotRef& base);
  SnapshotRef nearest_ancestor(const SnapshotRef& snapshot, const Wanted& wanted) const;
  Status remove(const SnapshotRecord& record);
  Status drop_files(const std::string& id);
  static void take_newer(Snapshot& snapshot, SnapshotRecord record);
  Status await_upload(const SnapshotRef& snapshot);
  Result<SnapshotRef> fetch_relative(const SnapshotRef& snapshot);

  Ledger& ledger_;
  SharedLedger* shared_;
  const storage::Pool& pool_;
  storage::SnapshotStore& store_;
  Admission& admission_;
  mutable std::mutex mutex_;
  std::map<std::string, SnapshotRef> all_;
  Deadline next_upload_;
  std::stop_source stopping_;
};

}  // namespace space::node
