// VMs that are restored and warmed ahead of the creates that will take them.
//
// A waiting VM belongs to nobody and is in no ledger, so after a crash it is an orphan like any other. It
// leaves its pool once and never comes back. It is promised no memory until then, and so never stands in the
// way of a sandbox: the pools hold only what could still be admitted.
//
// Each template's pool also keeps spare slots of its size, for the starts that need a memory of their own.
// A snapshot that many creates name gets a pool too, for as long as they come.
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
  Status start(uint32_t most_for_a_snapshot);
  // Destroys every waiting VM.
  void stop();

  // Adds a pool, or changes its bounds.
  void set(const WarmPoolSettings& settings);
  void remove(const WarmPoolSettings& which);
  // The templates' pools.
  std::vector<WarmPoolStatus> list() const;
  // Gives whether any VM of that tenant's was waiting, or is still on its way.
  bool empty_those_of(const std::string& tenant);

  // A running VM of this snapshot that nobody has used, or null.
  machines::MachinePtr claim(const snapshots::SnapshotRef& snapshot, bool is_create);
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
    size_t ready_coming = 0;
    size_t spare_coming = 0;
    bool waits_paused = true;
    uint64_t emptyings = 0;       // A VM that was on its way during one is dropped.
    bool is_of_snapshot = false;  // Its `template_name` is then '@' and that snapshot's id.

    size_t wanted() const;
    size_t wanted_spare() const { return is_of_snapshot ? 0 : kSpareSlots; }
  };
  using PoolPtr = std::shared_ptr<Pool>;

  enum class Stock : uint8_t { ready, spare };
  struct Filling {
    machines::MachinePtr machine;
    snapshots::SnapshotRef source;
    bool is_paused = true;
  };

  void keep_filled();
  std::vector<machines::MachinePtr> take_surplus_locked();
  // A template's pool does not count the snapshots', so those give way to it.
  uint64_t waiting_memory_locked(const Pool& seen_by) const;
  bool has_free_hand_locked(const Pool& pool) const;
  PoolPtr neediest_locked();
  PoolPtr short_of_spares_locked();
  PoolPtr find_locked(const WarmPoolSettings& which);
  PoolPtr open_for_locked(const snapshots::SnapshotRef& snapshot, WarmPoolSettings which);
  bool begin_filling_locked();
  void fill(const PoolPtr& pool, Stock stock);
  Result<Filling> make_spare(const WarmPoolSettings& settings);
  // Without a source, of the template's latest version.
  Result<Filling> make_ready(const WarmPoolSettings& settings, snapshots::SnapshotRef source);
  void follow_templates();

  machines::Capacity& capacity_;
  machines::Machines& machines_;
  snapshots::Snapshots& snapshots_;
  templates::TemplateCatalog& templates_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::list<PoolPtr> pools_;
  std::vector<machines::MachinePtr> discarded_;
  uint32_t most_for_a_snapshot_ = 0;
  size_t starts_under_way_ = 0;
  Deadline lull_begins_;
  Deadline fill_by_ = kNever;
  bool stopping_ = false;
  Tasks filler_;
};

}  // namespace space::sandboxes
