// What ChunkStore does only when other processes use its objects too.
#include <algorithm>

#include "storage/chunk_store.h"
#include "storage/envelope.h"

namespace space::storage {
namespace {

// A listing is not of one moment: it can miss both the pack that a chunk is leaving and the one that it goes
// to.
constexpr int kScansForMissingChunk = 3;

}  // namespace

void ChunkStore::avoid(const std::set<std::string>& condemned, uint64_t revision) {
  const std::scoped_lock lock(mutex_);
  if (revision_ && revision <= *revision_) return;
  revision_ = revision;
  condemned_ = condemned;
  revised_at_ = Steady::now();
}

Result<std::shared_ptr<Pin>> ChunkStore::new_writers_pin() {
  std::shared_ptr<Pin> pin = new_pin();
  const std::scoped_lock lock(mutex_);
  if (shared_ && !revision_)
    return fail(Code::unavailable, "which packs are being collected is not known yet");
  pin->revision = revision_;
  return pin;
}

uint64_t ChunkStore::oldest_revision_in_use() {
  const std::scoped_lock lock(mutex_);
  uint64_t oldest = revision_.value_or(0);
  for (const auto& weak : pins_) {
    if (const auto pin = weak.lock()) oldest = std::min(oldest, pin->revision.value_or(oldest));
  }
  return oldest;
}

Status ChunkStore::scan_since(const std::string& name, Steady::time_point time) {
  Domain& known = domain(name);
  const auto is_fresh = [&] {
    const std::scoped_lock lock(mutex_);
    return known.scanned && known.scan_began > time;
  };
  if (is_fresh()) return {};
  const std::scoped_lock scanning(known.scanning);
  return is_fresh() ? Status() : scan(name);
}

Result<Location> ChunkStore::search(const Ref& ref) {
  Result<Location> at;
  for (int scans = 0; scans < kScansForMissingChunk; ++scans) {
    TRY(scan_since(ref.domain, Steady::now()));
    at = locate(ref);
    if (at) return at;
  }
  const std::scoped_lock lock(mutex_);
  ++damage_count_;
  whole_.clear();
  return at;
}

void ChunkStore::note_gone(const std::set<std::string>& names) {
  const std::scoped_lock lock(mutex_);
  drop_packs(names);
}

void ChunkStore::drop_packs(const std::set<std::string>& names) {
  const size_t packs_before = packs_.size();
  for (const std::string& name : names) {
    const auto numbered = pack_numbers_.extract(name);
    if (!numbered) continue;
    const std::shared_ptr<Pack> pack = packs_.extract(numbered.mapped()).mapped();
    domains_[pack->sealing.domain].stored_bytes -= pack->object_size;
  }
  if (packs_.size() == packs_before) return;

  const auto is_gone = [&](const Entry& entry) { return !packs_.contains(entry.pack); };
  for (auto& [id, others] : other_copies_) {
    std::erase_if(others, is_gone);
    if (Entry& first = entries_.at(id); is_gone(first) && !others.empty()) {
      first = others.back();
      others.pop_back();
    }
  }
  erase_if(other_copies_, [](const auto& others) { return others.second.empty(); });
  erase_if(entries_, [&](const auto& entry) { return is_gone(entry.second); });
}

std::vector<PackUse> ChunkStore::uses_of(const ChunkSet& live) {
  const std::scoped_lock lock(mutex_);
  std::map<uint32_t, std::vector<PackEntry>> kept;
  for (const ChunkId& id : live) {
    if (const Entry* entry = best_copy(id))
      kept[entry->pack].push_back({.id = id, .offset = entry->offset, .length = entry->length});
  }
  std::vector<PackUse> uses;
  uses.reserve(packs_.size());
  for (const auto& [number, pack] : packs_)
    uses.push_back({.pack = pack, .live = std::move(kept[number]), .is_damaged = pack->damaged});
  return uses;
}

std::set<std::string> ChunkStore::holders_of(std::span<const PackEntry> chunks) {
  const std::scoped_lock lock(mutex_);
  std::set<std::string> names;
  for (const PackEntry& chunk : chunks) {
    if (const auto first = entries_.find(chunk.id); first != entries_.end())
      names.insert(packs_.at(first->second.pack)->name);
    if (const auto others = other_copies_.find(chunk.id); others != other_copies_.end()) {
      for (const Entry& other : others->second) names.insert(packs_.at(other.pack)->name);
    }
  }
  return names;
}

}  // namespace space::storage
