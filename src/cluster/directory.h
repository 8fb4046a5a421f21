#pragma once

#include "cluster/placement.h"
#include "db/database.h"

namespace space::cluster {

// The nodes as the database last showed them, which lasts through its outages. Safe from any thread.
class Directory {
 public:
  explicit Directory(db::Database& database) : database_(database) {}

  Status refresh();
  // One for each lease, lost ones too, oldest first.
  std::vector<PeerPtr> nodes() const;
  // Null unless that lease is held.
  PeerPtr holder_of(int64_t epoch) const;
  // Fails with unavailable once its lease is lost.
  Status check_held(const Peer& node) const;
  // By its id. Null unless it holds a lease.
  PeerPtr node_named(const std::string& id) const;

  // As `rank` does. The first is taken to be getting it.
  std::vector<PeerPtr> choose(const Demand& demand);
  // The best node but `except` that can run it and has room, or null.
  PeerPtr choose_other(const Demand& demand, int64_t except);

  // The epoch of a sandbox's owner: 0 if it has none yet, and nothing if there is no such sandbox.
  Result<std::optional<int64_t>> owner_of(const std::string& sandbox_id);
  // The same for a build that has not ended.
  Result<std::optional<int64_t>> builder_of(const std::string& build_id);

 private:
  void note_sent_locked(const Peer& node, const Demand& demand);

  db::Database& database_;
  std::mutex refreshing_;
  mutable std::mutex mutex_;
  std::map<int64_t, PeerPtr> nodes_;  // By epoch, as the next is.
  std::map<int64_t, Sent> sent_;
};

}  // namespace space::cluster
