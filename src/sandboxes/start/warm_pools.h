// VMs that are restored, warmed and paused ahead of the creates that will take them.
//
// A waiting VM belongs to nobody and is in no ledger, so after a crash it is an orphan like any other. It
// leaves its pool once and never comes back. It is promised no memory until then, and so never stands in the
// way of a sandbox: the pools hold only what could still be admitted.
//
// Each pool also keeps spare slots of its size, for the starts that need a memory of their own.
#pragma once

#include <condition_variable>
#include <deque>
#include <list>

#include "base/tasks.h"
#include "templates/catalog/catalog.h"

namespace space::sandboxes {

// Stored as JSON. A template and a size name a pool.
struct WarmPoolSettings {
  std::string template_name;
  snapshots::Resources resources;
  uint32_t min_ready = 0;
  uint32_t max_ready = 0;
  std::string tenant;  // The template's. Empty for a shared one.

  bool is_same_pool(const WarmPoolSettings& other) const {
    return template_name == other.template_name && tenant == other.tenant && resources == other.resources;
  }
};
BOOST_DESCRIBE_STRUCT(WarmPoolSettings, (), (template_name, resources, min_ready, max_ready, tenant))

struct WarmPoolStatus {
  WarmPoolSettings settings;
  std::optional<std::string> snapshot_id;  // What its VMs are restored from.
  size_t ready = 0;
  size_t wanted = 0;
  size_t spare = 0;
  uint64_t hits = 0;  // These two count from the server's start.
  uint64_t misses = 0;
  std::optional<std::string> problem;  // Why it is not filling.
};

// Safe from any thread.
class WarmPools {
 public:
  // Filling waits for as long as one of these is held.
  using Precedence = std::shared_ptr<const void>;

  static constexpr size_t kSpareSlots = 4;

  WarmPools(machines::Capacity& capacity, machines::Machines& machines, snapshots::Snapshots& snapshots,
            templates::TemplateCatalog& templates)
      : capacity_(capacity), machines_(machines), snapshots_(snapshots), templates_(templates) {}
  ~WarmPools() { stop(); }

  // Call once a runtime has been chosen.
  Status start();
  // Destroys every waiting VM.
  void stop();

  // Adds a pool, or changes its bounds.
  void set(const WarmPoolSettings& settings);
  void remove(const WarmPoolSettings& which);
  std::vector<WarmPoolStatus> list() const;

  // A running VM of this snapshot that nobody has used, or null.
  machines::MachinePtr claim(const snapshots::Snapshot& snapshot);
  // From Machines::make_slot, or null.
  machines::MachinePtr take_spare(const snapshots::Resources& resources);
  Precedence take_precedence();

 private:
  struct Pool {
    WarmPoolStatus status;
    snapshots::SnapshotRef source;  // Of those that are ready.
    std::deque<machines::MachinePtr> ready;
    std::deque<machines::MachinePtr> spare;
    std::deque<Deadline> demand;  // For each recent create, when it stops counting.
    Deadline next_try;
    Deadline next_spare_try;

    size_t wanted() const;
  };

  void keep_filled();
  std::vector<machines::MachinePtr> take_surplus_locked();
  uint64_t waiting_memory_locked() const;
  Pool* neediest_locked();
  Pool* short_of_spares_locked();
  Pool* find_locked(const WarmPoolSettings& which);
  Status add_ready(const WarmPoolSettings& to);
  Status add_spare(const WarmPoolSettings& to);
  void follow_templates();

  machines::Capacity& capacity_;
  machines::Machines& machines_;
  snapshots::Snapshots& snapshots_;
  templates::TemplateCatalog& templates_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Pool> pools_;
  std::vector<machines::MachinePtr> discarded_;
  size_t starts_under_way_ = 0;
  Deadline lull_begins_;
  Deadline fill_by_ = kNever;
  bool stopping_ = false;
  Tasks filler_;
};

}  // namespace space::sandboxes
