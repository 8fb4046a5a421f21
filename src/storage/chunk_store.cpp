#include "storage/chunk_store.h"

#include "base/log.h"
#include "storage/envelope.h"

namespace space::storage {
namespace {

constexpr Duration kSharedSizeAge = 30s;

}  // namespace

ChunkStore::Domain& ChunkStore::domain(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  return domains_[name];
}

Status ChunkStore::scan_once(const std::string& name) {
  Domain& known = domain(name);
  if (known.scanned) return {};
  const std::scoped_lock scanning(known.scanning);
  return known.scanned ? Status() : scan(name);
}

Result<uint64_t> ChunkStore::stored_bytes(const std::string& name) {
  TRY(shared_ ? scan_since(name, Steady::now() - kSharedSizeAge) : scan_once(name));
  const std::scoped_lock lock(mutex_);
  return domains_[name].stored_bytes;
}

Status ChunkStore::rescan() {
  std::set<std::string> names;
  for (const ObjectInfo& object : TRY(objects_.list(kPacksFolder))) {
    if (const auto parts = split(object.name, '/'); parts.size() > 2) names.emplace(parts[1]);
  }
  if (const std::scoped_lock lock(mutex_); shared_) {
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
  if (const std::scoped_lock lock(mutex_); shared_) {
    for (const auto& [number, pack] : packs_) {
      if (pack->sealing.domain == name) unlisted.insert(pack->name);
    }
  }
  std::optional<Error> unreadable;
  for (const ObjectInfo& object : TRY(objects_.list(concat(kPacksFolder, '/', name)))) {
    unlisted.erase(object.name);
    if (const std::scoped_lock lock(mutex_); pack_numbers_.contains(object.name)) continue;
    const Result<PackIndex> index = read_pack_index(objects_, keys_, object.name);
    if (index) {
      const std::scoped_lock lock(mutex_);
      adopt(*index, Prefer::newest);
    } else if (is_damage(index.error())) {
      // It harms only the snapshots that need it, and is never collected.
      log::warning(index.error().message);
      unreadable = index.error();
    } else if (!shared_ || index.error().code != Code::not_found) {
      return Failure(index.error());
    }
  }
  const std::scoped_lock lock(mutex_);
  drop_packs(unlisted);
  domains_[name].scan_began = began;
  domains_[name].unreadable = unreadable;
  domains_[name].scanned = true;
  return {};
}

// Of two copies the newer wins: it was written to replace a damaged one, or to empty the older pack.
void ChunkStore::adopt(const PackIndex& index, Prefer prefer) {
  const auto [numbered, is_new] = pack_numbers_.try_emplace(index.name, next_pack_number_++);
  if (is_new) {
    domains_[index.sealing.domain].stored_bytes += index.object_size();
    packs_[numbered->second] = std::make_shared<Pack>(Pack{
        .name = index.name,
        .sealing = index.sealing,
        .object_size = index.object_size(),
        .chunk_bytes = index.object_size() - index.entries.front().offset,
    });
  }
  for (const PackEntry& chunk : index.entries) {
    const Entry entry{.pack = numbered->second, .offset = chunk.offset, .length = chunk.length};
    const auto [known, is_first] = entries_.try_emplace(chunk.id, entry);
    if (shared_) {
      if (is_new && !is_first) other_copies_[chunk.id].push_back(entry);
    } else if (prefer == Prefer::this_pack || packs_.at(known->second.pack)->name < index.name) {
      known->second = entry;
    }
  }
}

const ChunkStore::Entry* ChunkStore::best_copy(const ChunkId& id) const {
  const auto first = entries_.find(id);
  if (first == entries_.end()) return nullptr;
  const Entry* best = &first->second;
  const auto others = other_copies_.find(id);
  if (others == other_copies_.end()) return best;
  const auto rank = [&](const Entry& entry) {
    const Pack& pack = *packs_.at(entry.pack);
    return std::pair(!pack.damaged, std::string_view(pack.name));
  };
  for (const Entry& other : others->second) {
    if (rank(*best) < rank(other)) best = &other;
  }
  return best;
}

Result<Location> ChunkStore::locate(const Ref& ref) {
  TRY(scan_once(ref.domain));
  const std::scoped_lock lock(mutex_);
  if (const Entry* entry = best_copy(ref.id))
    return Location{.pack = packs_.at(entry->pack), .offset = entry->offset, .length = entry->length};
  const std::string missing = concat("chunk ", to_hex(ref.id.view()), " is missing");
  if (const auto& unreadable = domains_[ref.domain].unreadable) {
    return context(Result<Location>(Failure(*unreadable)), missing, ", perhaps because of this");
  }
  return damaged(concat(kPacksFolder, '/', ref.domain), concat(missing, ": no pack here holds it"));
}

Result<bool> ChunkStore::claim(Pin& pin, const Ref& ref) {
  return pin_chunk(pin, ref, Condemned::will_not_do);
}

Result<bool> ChunkStore::inherit(Pin& pin, const Ref& ref) {
  return pin_chunk(pin, ref, Condemned::will_do);
}

Result<bool> ChunkStore::pin_chunk(Pin& pin, const Ref& ref, Condemned condemned) {
  TRY(scan_once(ref.domain));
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
  return !pack.damaged && (condemned == Condemned::will_do || !condemned_.contains(pack.name));
}

Result<uint64_t> ChunkStore::upload(Pin& pin, PackBuilder pack) {
  {
    const std::scoped_lock lock(mutex_);
    pin.uploads.insert(pack.name());
  }
  const PackIndex index = TRY(std::move(pack).upload(objects_, keys_));
  const std::scoped_lock lock(mutex_);
  adopt(index, Prefer::this_pack);
  return index.object_size();
}

void ChunkStore::report_damage(const std::string& pack) {
  const std::scoped_lock lock(mutex_);
  const auto found = pack_numbers_.find(pack);
  if (found == pack_numbers_.end() || std::exchange(packs_.at(found->second)->damaged, true)) return;
  ++damage_count_;
  whole_.clear();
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

void ChunkStore::forget(const std::string& snapshot) {
  const std::scoped_lock lock(mutex_);
  whole_.erase(snapshot);
}

std::shared_ptr<Pin> ChunkStore::new_pin() {
  auto pin = std::make_shared<Pin>();
  const std::scoped_lock lock(mutex_);
  std::erase_if(pins_, [](const auto& old) { return old.expired(); });
  pins_.push_back(pin);
  if (collection_pins_) collection_pins_->push_back(pin);
  return pin;
}

uint64_t ChunkStore::sweep_count() {
  const std::scoped_lock lock(mutex_);
  return sweep_count_;
}

bool ChunkStore::pin_trees(Pin& pin, const std::vector<Ref>& trees, uint64_t as_of) {
  const std::scoped_lock lock(mutex_);
  if (as_of != sweep_count_) return false;
  pin.trees.insert(pin.trees.end(), trees.begin(), trees.end());
  return true;
}

void ChunkStore::begin_collection() {
  const std::scoped_lock lock(mutex_);
  auto& kept = collection_pins_.emplace();
  for (const auto& weak : pins_) {
    if (auto pin = weak.lock()) kept.push_back(std::move(pin));
  }
}

void ChunkStore::end_collection() {
  const std::scoped_lock lock(mutex_);
  collection_pins_.reset();
}

Result<std::vector<PackUse>> ChunkStore::sweep(const ChunkSet& live,
                                               const std::function<Status(const Ref&)>& mark) {
  while (true) {
    std::unique_lock lock(mutex_);
    const std::vector<Ref> trees = unmarked_trees(live);
    if (trees.empty()) return drop_dead(live);
    lock.unlock();
    for (const Ref& tree : trees) TRY(mark(tree));
  }
}

std::vector<Ref> ChunkStore::unmarked_trees(const ChunkSet& live) const {
  std::vector<Ref> trees;
  for (const auto& pin : collection_pins_.value()) {
    for (const Ref& tree : pin->trees) {
      if (!tree.is_hole() && !live.contains(tree.id)) trees.push_back(tree);
    }
  }
  return trees;
}

std::vector<PackUse> ChunkStore::drop_dead(const ChunkSet& live) {
  ++sweep_count_;
  ChunkSet pinned;
  std::set<std::string> uploads;
  for (const auto& pin : collection_pins_.value()) {
    pinned.insert(pin->chunks.begin(), pin->chunks.end());
    uploads.insert(pin->uploads.begin(), pin->uploads.end());
  }
  erase_if(entries_,
           [&](const auto& entry) { return !live.contains(entry.first) && !pinned.contains(entry.first); });

  std::map<uint32_t, std::vector<PackEntry>> kept;
  for (const auto& [id, entry] : entries_) {
    kept[entry.pack].push_back({.id = id, .offset = entry.offset, .length = entry.length});
  }
  std::vector<PackUse> uses;
  for (const auto& [number, pack] : packs_) {
    // A damaged pack stays as it is while anything needs it, so that a copy from a backup can replace it.
    if (uploads.contains(pack->name) || (pack->damaged && kept.contains(number))) continue;
    uses.push_back({.pack = pack, .live = std::move(kept[number])});
  }
  return uses;
}

Status ChunkStore::remove(const Pack& pack) {
  // After a failure the pack stays known but unused, and the next collection tries again.
  TRY(objects_.remove(pack.name));
  const std::scoped_lock lock(mutex_);
  domains_[pack.sealing.domain].stored_bytes -= pack.object_size;
  packs_.erase(pack_numbers_.extract(pack.name).mapped());
  return {};
}

}  // namespace space::storage
