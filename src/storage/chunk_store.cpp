#include "storage/chunk_store.h"

#include "base/log.h"
#include "base/tasks.h"
#include "base/undo.h"
#include "storage/envelope.h"

namespace space::storage {
namespace {

constexpr size_t kMostHelpers = 32;
constexpr Duration kSizeAge = 30s;
constexpr Steady::time_point kEver = Steady::time_point::min();
// A listing is not of one moment: it can miss both the pack that a chunk is leaving and the one that it goes
// to.
constexpr int kScansForMissingChunk = 3;

}  // namespace

Status ChunkStore::share_out(size_t count, size_t most_threads, const std::function<Status(size_t)>& work) {
  const size_t wanted = std::min({count, most_threads, objects_.requests_at_once()});
  std::unique_lock lock(mutex_);
  const size_t taken = std::min(std::max<size_t>(wanted, 1) - 1, kMostHelpers - helpers_);
  helpers_ += taken;
  lock.unlock();
  Status done = until_failure(count, 1 + taken, work);
  lock.lock();
  helpers_ -= taken;
  return done;
}

ChunkStore::Domain& ChunkStore::domain(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  return domains_[name];
}

Status ChunkStore::scan_since(const std::string& name, Steady::time_point time) {
  Domain& known = domain(name);
  const auto is_fresh = [&] {
    const std::scoped_lock lock(mutex_);
    return known.scan_began > time;
  };
  if (is_fresh()) return {};
  const std::scoped_lock scanning(known.scanning);
  return is_fresh() ? Status() : scan(name);
}

Result<uint64_t> ChunkStore::stored_bytes(const std::string& name) {
  TRY(scan_since(name, kEver));
  // Others may have changed it. While the store is out of reach nobody can, so the last figure will do.
  if (std::atomic<Deadline>& due = domain(name).size_due; due.load() <= Steady::now()) {
    due = after(kSizeAge);
    log::if_failed(scan_since(name, Steady::now() - kSizeAge), "measure ", name);
  }
  const std::scoped_lock lock(mutex_);
  return domains_[name].stored_bytes;
}

Status ChunkStore::rescan() {
  std::set<std::string> names;
  for (const ObjectInfo& object : TRY(objects_.list(kPacksFolder))) {
    if (const auto parts = split(object.name, '/'); parts.size() > 2) names.emplace(parts[1]);
  }
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& [number, pack] : packs_) names.insert(pack->sealing.domain);
  }
  for (const std::string& name : names) {
    const std::scoped_lock scanning(domain(name).scanning);
    TRY(scan(name));
  }
  return {};
}

Status ChunkStore::scan(const std::string& name) {
  const Steady::time_point began = Steady::now();
  // Only those known before the listing: it need not show one that is being written.
  std::set<std::string> unlisted;
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& [number, pack] : packs_) {
      if (pack->sealing.domain == name) unlisted.insert(pack->name);
    }
  }
  std::optional<Error> unreadable;
  for (const ObjectInfo& object : TRY(objects_.list(concat(kPacksFolder, '/', name)))) {
    unlisted.erase(object.name);
    if (const std::scoped_lock lock(mutex_); pack_numbers_.contains(object.name)) {
      packs_.at(pack_numbers_.at(object.name))->missing = false;
      continue;
    }
    const Result<PackIndex> index = read_pack_index(objects_, keys_, object.name);
    if (index) {
      const std::scoped_lock lock(mutex_);
      adopt(*index);
    } else if (is_damage(index.error())) {
      // It harms only the snapshots that need it, and is never collected.
      log::warning(index.error().message);
      unreadable = index.error();
    } else if (index.error().code != Code::not_found) {
      return Failure(index.error());
    }
  }
  const std::scoped_lock lock(mutex_);
  note_gone_locked(unlisted);
  domains_[name].scan_began = began;
  domains_[name].unreadable = unreadable;
  return {};
}

void ChunkStore::adopt(const PackIndex& index) {
  const uint32_t number = next_pack_number_++;
  if (!pack_numbers_.try_emplace(index.name, number).second) return;
  domains_[index.sealing.domain].stored_bytes += index.object_size();
  packs_[number] = std::make_shared<Pack>(Pack{
      .name = index.name,
      .sealing = index.sealing,
      .object_size = index.object_size(),
      .chunk_bytes = index.object_size() - index.entries.front().offset,
      .condemned = condemned_.contains(index.name),
  });
  for (const PackEntry& chunk : index.entries) {
    const Entry entry{.pack = number, .offset = chunk.offset, .length = chunk.length};
    if (!entries_.try_emplace(chunk.id, entry).second) other_copies_[chunk.id].push_back(entry);
  }
}

// Of two copies the newer wins: it was written to replace a damaged one, or to empty the older pack.
const ChunkStore::Entry* ChunkStore::best_copy(const ChunkId& id) const {
  const auto first = entries_.find(id);
  if (first == entries_.end()) return nullptr;
  const Entry* best = &first->second;
  const auto others = other_copies_.find(id);
  if (others == other_copies_.end()) return best;
  const auto rank = [&](const Entry& entry) {
    const Pack& pack = *packs_.at(entry.pack);
    return std::tuple(!pack.missing, !pack.damaged, std::string_view(pack.name));
  };
  for (const Entry& other : others->second) {
    if (rank(*best) < rank(other)) best = &other;
  }
  return best;
}

Result<Location> ChunkStore::locate(const Ref& ref) {
  TRY(scan_since(ref.domain, kEver));
  const std::scoped_lock lock(mutex_);
  if (const Entry* entry = best_copy(ref.id)) {
    const std::shared_ptr<Pack>& pack = packs_.at(entry->pack);
    if (pack->missing) return damaged(pack->name, "it is missing");
    return Location{.pack = pack, .offset = entry->offset, .length = entry->length};
  }
  const std::string missing = concat("chunk ", to_hex(ref.id.view()), " is missing");
  if (const auto& unreadable = domains_[ref.domain].unreadable) {
    return context(Result<Location>(Failure(*unreadable)), missing, ", perhaps because of this");
  }
  return damaged(concat(kPacksFolder, '/', ref.domain), concat(missing, ": no pack here holds it"));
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

Result<bool> ChunkStore::claim(Pin& pin, const Ref& ref) {
  return pin_chunk(pin, ref, Condemned::will_not_do);
}

Result<bool> ChunkStore::inherit(Pin& pin, const Ref& ref) {
  return pin_chunk(pin, ref, Condemned::will_do);
}

Result<bool> ChunkStore::pin_chunk(Pin& pin, const Ref& ref, Condemned condemned) {
  std::unique_lock lock(mutex_);
  while (domains_[ref.domain].scan_began <= revised_at_) {
    const Steady::time_point revised_at = revised_at_;
    lock.unlock();
    TRY(scan_since(ref.domain, revised_at));
    lock.lock();
  }
  pin.chunks.insert(ref.id);
  const Entry* entry = best_copy(ref.id);
  if (entry == nullptr) return false;
  const Pack& pack = *packs_.at(entry->pack);
  return !pack.damaged && (condemned == Condemned::will_do || !pack.condemned);
}

Result<uint64_t> ChunkStore::upload(PackBuilder& pack) {
  const PackIndex index = TRY(pack.upload(objects_, keys_));
  const std::scoped_lock lock(mutex_);
  adopt(index);
  return index.object_size();
}

void ChunkStore::report_damage(const std::string& pack) {
  const std::scoped_lock lock(mutex_);
  const auto found = pack_numbers_.find(pack);
  if (found == pack_numbers_.end() || std::exchange(packs_.at(found->second)->damaged, true)) return;
  ++damage_count_;
  whole_.clear();
}

void ChunkStore::note_gone(const std::set<std::string>& names) {
  const std::scoped_lock lock(mutex_);
  note_gone_locked(names);
}

void ChunkStore::note_gone_locked(const std::set<std::string>& names) {
  const size_t packs_before = packs_.size();
  for (const std::string& name : names) {
    const auto numbered = pack_numbers_.find(name);
    if (numbered == pack_numbers_.end()) continue;
    Pack& pack = *packs_.at(numbered->second);
    if (pack.condemned) {
      domains_[pack.sealing.domain].stored_bytes -= pack.object_size;
      packs_.erase(pack_numbers_.extract(numbered).mapped());
    } else if (!std::exchange(pack.missing, true)) {
      pack.damaged = true;
      ++damage_count_;
      whole_.clear();
    }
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

uint64_t ChunkStore::damage_count() {
  const std::scoped_lock lock(mutex_);
  return damage_count_;
}

void ChunkStore::note_whole(const std::string& snapshot, uint64_t as_of) {
  const std::scoped_lock lock(mutex_);
  if (as_of == damage_count_) whole_.insert(snapshot);
}

bool ChunkStore::is_known_whole(const std::string& snapshot) {
  const std::scoped_lock lock(mutex_);
  return whole_.contains(snapshot);
}

Status ChunkStore::remove_root(const std::string& snapshot, const std::string& object) {
  ++removals_begun_;
  const Undo end([&] { ++removals_ended_; });
  {
    const std::scoped_lock lock(mutex_);
    whole_.erase(snapshot);
  }
  return objects_.remove(object);
}

void ChunkStore::avoid(const std::set<std::string>& condemned, uint64_t revision) {
  const std::scoped_lock lock(mutex_);
  if (revision <= revision_) return;
  revision_ = revision;
  revised_at_ = Steady::now();
  condemned_ = condemned;
  for (const auto& [number, pack] : packs_) pack->condemned |= condemned.contains(pack->name);
}

uint64_t ChunkStore::revision() {
  const std::scoped_lock lock(mutex_);
  return revision_;
}

uint64_t ChunkStore::oldest_revision_in_use() {
  const std::scoped_lock lock(mutex_);
  uint64_t oldest = revision_;
  for (const auto& weak : pins_) {
    if (const auto pin = weak.lock()) oldest = std::min(oldest, pin->revision.value_or(oldest));
  }
  return oldest;
}

std::shared_ptr<Pin> ChunkStore::new_pin() {
  auto pin = std::make_shared<Pin>();
  const std::scoped_lock lock(mutex_);
  std::erase_if(pins_, [](const auto& old) { return old.expired(); });
  pins_.push_back(pin);
  return pin;
}

std::shared_ptr<Pin> ChunkStore::new_writers_pin() {
  std::shared_ptr<Pin> pin = new_pin();
  const std::scoped_lock lock(mutex_);
  pin->revision = revision_;
  return pin;
}

bool ChunkStore::pin_trees(Pin& pin, const std::vector<Ref>& trees, uint64_t as_of) {
  const std::scoped_lock lock(mutex_);
  if (as_of != revision_) return false;
  pin.trees.insert(pin.trees.end(), trees.begin(), trees.end());
  return true;
}

Pin ChunkStore::pinned() {
  const std::scoped_lock lock(mutex_);
  Pin all;
  for (const auto& weak : pins_) {
    if (const auto pin = weak.lock()) {
      all.trees.insert(all.trees.end(), pin->trees.begin(), pin->trees.end());
      all.chunks.insert(pin->chunks.begin(), pin->chunks.end());
    }
  }
  return all;
}

std::vector<PackUse> ChunkStore::uses_of(const ChunkSet& live, const ChunkSet& pinned) {
  const std::scoped_lock lock(mutex_);
  std::map<uint32_t, PackUse> uses;
  for (const auto& [number, pack] : packs_) uses[number] = {.pack = pack, .is_damaged = pack->damaged};
  for (const auto& [id, first] : entries_) {
    if (!live.contains(id) && !pinned.contains(id)) continue;
    const Entry& entry = *best_copy(id);
    uses[entry.pack].live.push_back({.id = id, .offset = entry.offset, .length = entry.length});
  }
  std::vector<PackUse> all;
  all.reserve(uses.size());
  for (auto& [number, use] : uses) all.push_back(std::move(use));
  return all;
}

std::set<std::string> ChunkStore::spares_of(const PackUse& use) {
  const std::scoped_lock lock(mutex_);
  std::set<std::string> names;
  for (const PackEntry& chunk : use.live) {
    if (const auto first = entries_.find(chunk.id); first != entries_.end())
      names.insert(packs_.at(first->second.pack)->name);
    if (const auto others = other_copies_.find(chunk.id); others != other_copies_.end()) {
      for (const Entry& other : others->second) names.insert(packs_.at(other.pack)->name);
    }
  }
  names.erase(use.pack->name);
  return names;
}

}  // namespace space::storage
