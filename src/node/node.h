// The sandboxes of this machine.
#pragma once

#include <map>
#include <memory>

#include "node/sandbox.h"

namespace space::node {

struct NodeOptions {
  double memory_overcommit = 1;
  SharedLedger* shared = nullptr;  // In a cluster.
  bool runtime_is_auto = false;
  fs::path last_runtime_file;
};

class Node {
 public:
  Node(const NodeOptions& options, launcher::Launcher& launcher, Network& network, Runtimes runtimes,
       const storage::Pool& pool, storage::SnapshotStore& store, Ledger& ledger);

  // Picks a runtime that really boots, and adopts or removes all that an earlier server left.
  Status start(const templates::BaseImage& image, const Progress& progress);
  // Stops working, and leaves every VM running.
  void abandon();
  // For a host that is shutting down.
  void suspend_all();

  // Records a sandbox with these settings, in the state `creating`.
  Result<SandboxPtr> add(SandboxRecord record);
  // In a cluster: takes in a sandbox that has no VM, and forgets one that has left.
  Result<SandboxPtr> take_in(SandboxRecord record);
  void forget(const std::string& id);
  // Null if there is none.
  SandboxPtr find(const std::string& id) const;
  std::vector<SandboxPtr> all() const;

  // Removes what no snapshot needs any more from the pool and the store.
  Result<storage::CollectReport> collect();
  // Nothing leaves the store while this is held.
  std::unique_lock<std::mutex> hold_collection() { return std::unique_lock(collect_mutex_); }

  TemplateCatalog& templates() { return templates_; }
  const Services& services() const { return services_; }

 private:
  // Those that may be tried, best first.
  Result<std::vector<vmm::Runtime*>> runtimes_to_try(bool has_sandboxes);
  Status choose_runtime(const std::vector<vmm::Runtime*>& candidates, const Progress& progress);
  Status try_runtime(vmm::Runtime& runtime);
  Status adopt_all(const std::vector<SandboxRecord>& records);
  void tend_sandboxes();
  void tend_snapshots();

  const NodeOptions options_;
  std::shared_ptr<Admission> admission_;
  Capacity capacity_;
  std::shared_ptr<DiskGuard> disk_guard_;
  Machines machines_;
  Snapshots snapshots_;
  TemplateCatalog templates_;
  std::shared_ptr<WarmPools> warm_pools_;
  std::shared_ptr<Metrics> metrics_;
  Tasks tasks_;
  Services services_;

  mutable std::mutex mutex_;
  std::map<std::string, SandboxPtr> sandboxes_;

  std::mutex collect_mutex_;
  Deadline next_collection_;
  bool store_has_garbage_ = true;
  std::optional<Periodic> sandbox_upkeep_;
  std::optional<Periodic> snapshot_upkeep_;
  std::optional<Periodic> uploads_;
};

}  // namespace space::node
