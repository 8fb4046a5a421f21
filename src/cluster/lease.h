// A node's right to run sandboxes and to write.
//
// Counted from the moment that a renewal was sent, keepers end the node's VMs after the outage that it rides
// out and a little more. Only later may another node declare the lease lost, which is for good.
#pragma once

#include "base/tasks.h"
#include "cluster/nodes.h"
#include "db/database.h"
#include "launcher/lease_clock.h"

namespace space::cluster {

// What a node's server ends with when it finds its lease lost. All that it had in memory is then stale.
inline constexpr int kLeaseLostExitCode = 75;

struct LeaseOptions {
  std::string database_url;
  fs::path state_folder;
  Duration outage = 30s;
  NodeReport report;
};

// For a lease whose VMs have ended. Gives false if it has been renewed since, or was lost already.
Result<bool> declare_lost(db::Database& database, int64_t epoch, int64_t renewed_at);

// Safe from any thread.
class Lease {
 public:
  // Takes up the lease that this data folder had, or a new one, and renews it until dropped.
  static Result<std::unique_ptr<Lease>> take(const LeaseOptions& options);

  const std::string& node_id() const { return node_id_; }
  int64_t epoch() const { return epoch_; }
  bool is_held() const { return !clock_.has_run_out(); }

  // Changes what the next renewals report.
  void report(const std::function<void(NodeReport&)>& edit);
  Status renew();

 private:
  Status acquire();
  // Waits out a lease of this node that cannot be taken up, and declares it lost.
  Status give_up(int64_t epoch, int64_t renewed_at, Duration length);

  std::unique_ptr<db::Database> database_;  // Its own, so that no other work can hold a renewal up.
  launcher::LeaseClock clock_;
  std::string node_id_;
  std::string holder_;
  int64_t epoch_ = 0;
  Duration outage_{};

  std::mutex renewing_;
  bool was_renewed_ = true;
  std::mutex mutex_;
  NodeReport report_;
  std::optional<Periodic> renewals_;
};

// A new folder is given one.
Result<std::string> read_node_id(const fs::path& state_folder);

}  // namespace space::cluster
