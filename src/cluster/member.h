// A node as one of a cluster: what it does unasked, and what others and the operator ask of it.
#pragma once

#include <list>

#include "cluster/duty.h"
#include "cluster/moves.h"
#include "cluster/others.h"
#include "cluster/reaper.h"
#include "cluster/shared_store.h"
#include "control/tenancy.h"

namespace space::cluster {

// What a node has of the cluster before it has a control layer.
struct Membership {
  // The database must have been migrated.
  static Result<std::unique_ptr<Membership>> join(const LeaseOptions& options);
  // Call next, once the keys can be had.
  Status open_links(storage::KeyRing& keys);

  std::unique_ptr<Lease> lease;
  std::unique_ptr<Database> database;  // Fenced by the lease.
  std::unique_ptr<Ledger> ledger;
  std::unique_ptr<Directory> directory;
  std::unique_ptr<Links> links;
  std::unique_ptr<Others> others;
};

// Safe from any thread.
class Member final : public control::Nodes {
 public:
  Member(Membership& membership, control::Control& control, control::Tenancy& tenancy);

  // One before the node starts, and one after.
  Status prepare();
  void start();
  // For a server that is stopping. Only the second moves its sandboxes off.
  void withdraw();
  Status depart();

  // Applies what any node has changed of tenants, templates, warm pools and secrets.
  Status catch_up();
  Status drain_self(MemoryLoss loss);
  Status undrain_self();

  Result<std::vector<control::NodeStatus>> list() override;
  Result<control::NodeStatus> drain(const std::string& name, MemoryLoss loss) override;
  Result<control::NodeStatus> undrain(const std::string& name) override;
  Result<storage::CollectReport> collect() override;

  Moves moves;

 private:
  Status apply(std::string_view topic);
  void describe_self();
  void describe_templates();
  Status report_now();
  Result<control::NodeStatus> set_drained(const std::string& name, bool drained, MemoryLoss loss);

  Membership& membership_;
  control::Control& control_;
  control::Tenancy& tenancy_;
  Reaper reaper_;
  SharedStore store_;

  std::mutex catching_up_;
  std::atomic<int64_t> revision_ = 0;
  std::atomic<bool> is_withdrawn_ = false;
  std::atomic<bool> is_departing_ = false;
  std::mutex draining_;
  std::mutex describing_;
  std::list<Duty> duties_;
  std::list<Periodic> chores_;  // Those that cannot fail.
};

}  // namespace space::cluster
