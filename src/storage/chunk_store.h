// What the operations on one store share: where each chunk is, and which chunks are in use right now.
//
// The collector never stops writers or readers. Each of those holds a Pin that names what it relies on, and
// the sweep takes dead chunks out of the index in the same step as it last looks at the pins. So a chunk is
// either seen pinned and kept, or no longer found and written anew.
//
// Pins do not reach other processes. In a shared store the index mirrors the packs instead, every copy of
// each chunk, and a collector condemns packs before it removes them (docs/storage.md).
#pragma once

#include <atomic>
#include <boost/unordered/unordered_flat_map.hpp>
#include <functional>
#include <mutex>
#include <optional>
#include <set>
#include <span>

#include "storage/pack.h"

namespace space::storage {

struct Pack {
  std::string name;
  Sealing sealing;
  uint32_t object_size = 0;
  uint32_t chunk_bytes = 0;
  bool damaged = false;  // Guarded by the store.
};

struct Location {
  std::shared_ptr<Pack> pack;
  uint32_t offset = 0;
  uint32_t length = 0;
};

// Guarded by the store.
struct Pin {
  std::vector<Ref> trees;
  ChunkSet chunks;
  std::set<std::string> uploads;
  std::optional<uint64_t> revision;  // At which a put into a shared store began.
};

// A pack, and the chunks in it that are still needed.
struct PackUse {
  std::shared_ptr<Pack> pack;
  std::vector<PackEntry> live;
  bool is_damaged = false;
};

// Safe from any thread.
class ChunkStore {
 public:
  ChunkStore(ObjectStore& objects, KeyRing& keys) : objects_(objects), keys_(keys) {}

  ObjectStore& objects() { return objects_; }
  KeyRing& keys() { return keys_; }

  // A domain's first use reads the lists of its packs. A chunk in no pack is damage.
  Result<Location> locate(const Ref& ref);
  // Whether a new snapshot may refer to the chunk without writing it. Either way `pin` now holds it.
  Result<bool> claim(Pin& pin, const Ref& ref);
  // The same for a chunk of a stored snapshot, which a collector keeps even if its pack is condemned.
  Result<bool> inherit(Pin& pin, const Ref& ref);
  // Gives the size of the new object.
  Result<uint64_t> upload(Pin& pin, PackBuilder pack);
  Result<uint64_t> stored_bytes(const std::string& name);
  // Learns of the packs that failed or killed writers left, in every domain.
  Status rescan();

  // Nothing new will refer to this pack's copy of a chunk.
  void report_damage(const std::string& pack);
  uint64_t damage_count();
  // Remembers that every chunk of a snapshot was there when damage_count() gave `as_of`.
  void note_whole(const std::string& snapshot, uint64_t as_of);
  bool is_known_whole(const std::string& snapshot);
  void forget(const std::string& snapshot);

  std::shared_ptr<Pin> new_pin();
  Result<std::shared_ptr<Pin>> new_writers_pin();
  uint64_t sweep_count();
  // Gives false if there was a sweep since sweep_count() gave `as_of`: the trees may be gone.
  bool pin_trees(Pin& pin, const std::vector<Ref>& trees, uint64_t as_of);

  // Between these two, pins outlive their holders, whose snapshots the collector may not have listed.
  void begin_collection();
  void end_collection();
  // Has `mark` add each pinned tree to `live`, then forgets every chunk that is neither live nor pinned.
  // Gives the packs that may be removed or rewritten.
  Result<std::vector<PackUse>> sweep(const ChunkSet& live, const std::function<Status(const Ref&)>& mark);
  // For a pack to which the index no longer points.
  Status remove(const Pack& pack);

  void share() { shared_ = true; }
  bool is_shared() const { return shared_; }
  // The rest is for a shared store.
  void avoid(const std::set<std::string>& condemned, uint64_t revision);
  uint64_t oldest_revision_in_use();
  // For a chunk that locate() did not find: another process may have written or moved it.
  Result<Location> search(const Ref& ref);
  void note_gone(const std::set<std::string>& names);
  // Every pack, with the chunks of `live` that are read from it.
  std::vector<PackUse> uses_of(const ChunkSet& live);
  // The packs that have a copy of any of them.
  std::set<std::string> holders_of(std::span<const PackEntry> chunks);

 private:
  struct Entry {
    uint32_t pack = 0;
    uint32_t offset = 0;
    uint32_t length = 0;
  };
  struct Domain {
    std::mutex scanning;
    std::atomic<bool> scanned = false;
    Steady::time_point scan_began;  // Of the last that ended.
    uint64_t stored_bytes = 0;
    std::optional<Error> unreadable;  // One of its packs, if any is.
  };
  enum class Prefer : uint8_t { newest, this_pack };
  enum class Condemned : uint8_t { will_do, will_not_do };

  Domain& domain(const std::string& name);
  Status scan_once(const std::string& name);
  // Unless the last scan began after `time`.
  Status scan_since(const std::string& name, Steady::time_point time);
  Status scan(const std::string& name);
  Result<bool> pin_chunk(Pin& pin, const Ref& ref, Condemned condemned);
  // These need mutex_.
  const Entry* best_copy(const ChunkId& id) const;
  void drop_packs(const std::set<std::string>& names);
  void adopt(const PackIndex& index, Prefer prefer);
  std::vector<Ref> unmarked_trees(const ChunkSet& live) const;
  std::vector<PackUse> drop_dead(const ChunkSet& live);

  ObjectStore& objects_;
  KeyRing& keys_;

  std::mutex mutex_;
  std::map<std::string, Domain> domains_;
  boost::unordered_flat_map<ChunkId, Entry> entries_;
  std::map<uint32_t, std::shared_ptr<Pack>> packs_;
  std::map<std::string, uint32_t> pack_numbers_;
  uint32_t next_pack_number_ = 0;

  uint64_t damage_count_ = 0;
  std::set<std::string> whole_;

  std::vector<std::weak_ptr<Pin>> pins_;
  std::optional<std::vector<std::shared_ptr<Pin>>> collection_pins_;
  uint64_t sweep_count_ = 0;

  std::atomic<bool> shared_ = false;
  boost::unordered_flat_map<ChunkId, std::vector<Entry>> other_copies_;
  std::optional<uint64_t> revision_;
  std::set<std::string> condemned_;
  // Packs that have left the list may be gone, so a put trusts only a later scan.
  Steady::time_point revised_at_;
};

}  // namespace space::storage
