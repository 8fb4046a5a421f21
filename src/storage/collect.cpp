#include <algorithm>

#include "base/limits.h"
#include "base/undo.h"
#include "storage/envelope.h"
#include "storage/operations.h"

namespace space::storage {
namespace {

// Every put adds packs. Merging the small ones keeps a restore's requests few, however long the history.
constexpr uint32_t kSmallPackBytes = 2 * kMiB;
constexpr size_t kSmallPacksWorthMerging = 8;

bool is_small(const PackUse& use) {
  return use.pack->object_size < kSmallPackBytes;
}

bool is_mostly_dead(const PackUse& use) {
  uint64_t live_bytes = 0;
  for (const PackEntry& entry : use.live) live_bytes += entry.length;
  return 2 * live_bytes < use.pack->chunk_bytes;
}

// Of the packs that hold something live, those worth rewriting.
std::map<Sealing, std::vector<PackUse>> choose_to_repack(const std::vector<PackUse>& all) {
  std::map<Sealing, std::vector<PackUse>> chosen;
  for (const PackUse& use : all) {
    if (!use.live.empty() && !use.is_damaged && (is_small(use) || is_mostly_dead(use)))
      chosen[use.pack->sealing].push_back(use);
  }
  for (auto& [sealing, uses] : chosen) {
    if (std::cmp_less(std::ranges::count_if(uses, is_small), kSmallPacksWorthMerging))
      std::erase_if(uses, [](const PackUse& use) { return !is_mostly_dead(use); });
  }
  return chosen;
}

class Collector {
 public:
  Collector(ChunkStore& store, std::stop_token stop)
      : store_(store), stop_(std::move(stop)), reader_(store, stop_) {}

  Result<CollectReport> run() {
    TRY(store_.objects().tidy());
    Status collected = remove_and_repack();
    if (is_disk_full(collected)) {
      store_.objects().spend_reserve();
      collected = remove_and_repack();
      TRY(store_.objects().tidy());
    }
    // Another program has taken the reserve too. What could be freed without writing has been.
    if (!is_disk_full(collected)) TRY(collected);
    return report();
  }

  Result<CollectReport> run_shared(Peers& peers) {
    const std::set<std::string> victims = TRY(choose_victims());
    const std::set<std::string> condemned = TRY(peers.condemn(victims));
    if (condemned.empty()) return report();

    // Every snapshot that may have claimed a chunk of a condemned pack is now stored. A later one gets such a
    // chunk only from a stored parent, so this second mark finds all that must be kept.
    std::vector<PackUse> uses = TRY(find_shared_uses());
    std::erase_if(uses, [&](const PackUse& use) { return !condemned.contains(use.pack->name); });
    const std::set<std::string> needed = TRY(copy_live(uses));

    std::set<std::string> removed;
    const Undo drop([&] { store_.note_gone(removed); });
    for (const PackUse& use : uses) {
      if (needed.contains(use.pack->name)) continue;
      TRY(check_not_stopped(stop_));
      TRY(peers.confirm());
      TRY(store_.objects().remove(use.pack->name));
      removed.insert(use.pack->name);
      count_removed(*use.pack);
    }
    std::set<std::string> gone = condemned;
    for (const ObjectInfo& object : TRY(store_.objects().list(kPacksFolder))) gone.erase(object.name);
    if (!gone.empty()) TRY(peers.forget(gone));
    return report();
  }

 private:
  static bool is_disk_full(const Status& status) { return !status && status.error().code == Code::disk_full; }

  Status remove_and_repack() {
    // A mark that was cut short has nodes without their children.
    live_.clear();
    const std::vector<PackUse> all = TRY(find_uses());
    // Dead packs go first: on a full disk, that makes the room to rewrite others.
    for (const PackUse& use : all) {
      if (use.live.empty()) TRY(remove(*use.pack));
    }
    for (auto& [sealing, uses] : choose_to_repack(all)) TRY(repack(uses));
    return {};
  }

  CollectReport report() {
    report_.freed_bytes = removed_bytes_ - std::min(removed_bytes_, written_bytes_);
    return report_;
  }

  Status mark(const Ref& tree) {
    const auto is_new = [&](const Place& place, int /*level*/) { return live_.insert(place.ref.id).second; };
    return walk(reader_, {.ref = tree}, kTopLevel, {.enter = is_new});
  }

  Status mark_snapshots(const std::vector<std::string>& ids) {
    for (const std::string& id : ids) {
      TRY(check_not_stopped(stop_));
      const Result<Root> root = read_root(store_, id);
      if (!root && root.error().code == Code::not_found) continue;
      if (!root) return Failure(root.error());
      for (const FileEntry& file : root->files) TRY(context(mark(file.tree), "snapshot ", id));
    }
    return {};
  }

  Result<std::vector<PackUse>> find_uses() {
    store_.begin_collection();
    const Undo end([&] { store_.end_collection(); });
    TRY(store_.rescan());
    TRY(mark_snapshots(TRY(list_roots(store_))));
    return store_.sweep(live_, [&](const Ref& tree) { return mark(tree); });
  }

  Result<std::vector<PackUse>> find_shared_uses() {
    // First, so that the scan finds all of their packs.
    const std::vector<std::string> ids = TRY(list_roots(store_));
    TRY(store_.rescan());
    TRY(mark_snapshots(ids));
    return store_.uses_of(live_);
  }

  Result<std::set<std::string>> choose_victims() {
    const std::vector<PackUse> all = TRY(find_shared_uses());
    std::set<std::string> victims;
    for (const PackUse& use : all) {
      if (use.live.empty()) victims.insert(use.pack->name);
    }
    for (const auto& [sealing, uses] : choose_to_repack(all)) {
      for (const PackUse& use : uses) victims.insert(use.pack->name);
    }
    return victims;
  }

  // Gives the packs that must stay, since they hold a chunk that could not be copied.
  Result<std::set<std::string>> copy_live(std::span<PackUse> uses) {
    Pin unseen;
    PackWriter writer(store_, unseen);
    std::set<std::string> needed;
    // One kind after another, since the writer keeps an open pack for each.
    std::ranges::stable_sort(uses, {},
                             [](const PackUse& use) -> const Sealing& { return use.pack->sealing; });
    const Sealing* writing = nullptr;
    for (PackUse& use : uses) {
      if (use.live.empty()) continue;
      if (writing != nullptr && *writing != use.pack->sealing) TRY(writer.flush());
      writing = &use.pack->sealing;
      if (use.is_damaged || !TRY(copy(use, writer))) needed.merge(store_.holders_of(use.live));
    }
    TRY(finish(writer));
    return needed;
  }

  Status finish(PackWriter& writer) {
    TRY(writer.flush());
    report_.written_packs += writer.written_packs();
    written_bytes_ += writer.written_bytes();
    return {};
  }

  // Chunks are copied as they are, so this needs no domain's key. A pack goes once its copies are durable.
  Status repack(std::span<PackUse> uses) {
    Pin unseen;  // No sweep runs beside this.
    PackWriter writer(store_, unseen);
    std::vector<const Pack*> copied;
    const auto remove_copied = [&]() -> Status {
      for (const Pack* pack : std::exchange(copied, {})) TRY(remove(*pack));
      return {};
    };
    for (PackUse& use : uses) {
      const uint64_t uploads = writer.written_packs();
      const bool whole = TRY(copy(use, writer));
      if (writer.written_packs() > uploads) TRY(remove_copied());
      if (whole) copied.push_back(use.pack.get());
    }
    TRY(finish(writer));
    return remove_copied();
  }

  // Gives false for a pack that is missing or cut short.
  Result<bool> copy(PackUse& use, PackWriter& writer) {
    TRY(check_not_stopped(stop_));
    std::ranges::sort(use.live, {}, &PackEntry::offset);
    const uint32_t start = use.live.front().offset;
    const uint32_t length = use.live.back().offset + use.live.back().length - start;
    const auto range = store_.objects().get(use.pack->name, start, length);
    if (!range && range.error().code != Code::not_found) return Failure(range.error());
    if (!range || range->size() != length) {
      store_.report_damage(use.pack->name);
      return false;
    }
    for (const PackEntry& entry : use.live) {
      TRY(writer.add(use.pack->sealing, entry.id,
                     std::string_view(*range).substr(entry.offset - start, entry.length)));
    }
    return true;
  }

  Status remove(const Pack& pack) {
    TRY(check_not_stopped(stop_));
    TRY(store_.remove(pack));
    count_removed(pack);
    return {};
  }

  void count_removed(const Pack& pack) {
    ++report_.removed_packs;
    removed_bytes_ += pack.object_size;
  }

  ChunkStore& store_;
  const std::stop_token stop_;
  ChunkReader reader_;
  ChunkSet live_;
  CollectReport report_;
  uint64_t removed_bytes_ = 0;
  uint64_t written_bytes_ = 0;
};

}  // namespace

Result<CollectReport> collect_garbage(ChunkStore& store, const std::stop_token& stop) {
  return Collector(store, stop).run();
}

Result<CollectReport> collect_shared_garbage(ChunkStore& store, Peers& peers, const std::stop_token& stop) {
  return Collector(store, stop).run_shared(peers);
}

}  // namespace space::storage
