// Sandboxes that leave this node, and that arrive at it.
//
// One leaves asleep, with its snapshot in the store: its node drops it, and then names its next owner. Should
// that last step fail, it simply arrives here again.
#pragma once

#include "base/keyed_mutex.h"
#include "cluster/directory.h"
#include "cluster/links.h"

namespace space::cluster {

// Safe from any thread.
class Moves {
 public:
  enum class Purpose : uint8_t { look, use };

  Moves(db::Database& database, const LocalNode& local, Directory& directory, Links& links)
      : database_(database), local_(local), directory_(directory), links_(links) {}

  // While one is held, its sandbox puts off leaving for a few seconds.
  using Visit = std::shared_ptr<const void>;

  // Null unless a request that names this sandbox is to be served here. Takes it in if it is arriving, waits
  // if it is leaving, and sends it away if it sleeps and would wake better elsewhere.
  Result<Visit> visit(const std::string& sandbox_id, Purpose purpose);
  Status take_in_arrivals();
  // Sends away those that are to come back and cannot do so here, and all if the node is drained.
  void rebalance();

  // Fails, and names them, if some have memory that none of the other nodes can restore.
  Status check_memory_is_kept();
  // Those with nowhere to go are suspended, and come back once they have.
  Status move_all(sandboxes::ComeBack then);

 private:
  Result<Visit> take_in(const std::string& sandbox_id);
  Visit begin_visit(const std::string& sandbox_id);
  void await_visits(const std::string& sandbox_id);
  Status move(const sandboxes::SandboxPtr& sandbox, sandboxes::ComeBack then, const PeerPtr& to);
  Demand demand_of(const sandboxes::Sandbox& sandbox, bool to_run) const;
  PeerPtr choose_refuge(const sandboxes::Sandbox& sandbox, sandboxes::ComeBack then);
  PeerPtr choose_better_place_to_wake(const sandboxes::Sandbox& sandbox);
  int64_t own_epoch() const { return database_.writer().epoch; }

  db::Database& database_;
  const LocalNode local_;
  Directory& directory_;
  Links& links_;
  KeyedMutex moving_;  // A sandbox moves, in or out, on one thread at a time.
  std::mutex mutex_;
  std::condition_variable visits_ended_;
  std::map<std::string, size_t> visits_;
};

}  // namespace space::cluster
