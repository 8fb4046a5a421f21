#include <algorithm>

#include "base/limits.h"
#include "base/undo.h"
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

class Collector {
 public:
  Collector(ChunkStore& store, std::stop_token stop) : store_(store), stop_(std::move(stop)) {}

  Result<CollectReport> run() {
    TRY(store_.objects().tidy());
    std::map<Sealing, std::vector<PackUse>> in_use;
    // Dead packs go first: on a full disk, that makes the room to rewrite others.
    for (PackUse& use : TRY(find_uses())) {
      if (use.live.empty()) {
        TRY(remove(*use.pack));
      } else {
        in_use[use.pack->sealing].push_back(std::move(use));
      }
    }
    for (auto& [sealing, uses] : in_use) {
      const bool merge =
          std::cmp_greater_equal(std::ranges::count_if(uses, is_small), kSmallPacksWorthMerging);
      std::erase_if(uses,
                    [&](const PackUse& use) { return !is_mostly_dead(use) && !(merge && is_small(use)); });
      TRY(repack(uses));
    }
    report_.freed_bytes = removed_bytes_ - std::min(removed_bytes_, written_bytes_);
    return report_;
  }

 private:
  Result<std::vector<PackUse>> find_uses() {
    store_.begin_collection();
    const Undo end([&] { store_.end_collection(); });
    TRY(store_.rescan());

    ChunkReader reader(store_, stop_);
    ChunkSet live;
    const auto mark = [&](const Ref& tree) {
      const auto is_new = [&](const Place& place, int /*level*/) { return live.insert(place.ref.id).second; };
      return walk(reader, {.ref = tree}, kTopLevel, {.enter = is_new});
    };
    for (const std::string& id : TRY(list_roots(store_))) {
      TRY(check_not_stopped(stop_));
      const Result<Root> root = read_root(store_, id);
      if (!root && root.error().code == Code::not_found) continue;
      if (!root) return Failure(root.error());
      for (const FileEntry& file : root->files) TRY(context(mark(file.tree), "snapshot ", id));
    }
    return store_.sweep(live, mark);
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
    TRY(writer.flush());
    report_.written_packs += writer.written_packs();
    written_bytes_ += writer.written_bytes();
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
    ++report_.removed_packs;
    removed_bytes_ += pack.object_size;
    return {};
  }

  ChunkStore& store_;
  const std::stop_token stop_;
  CollectReport report_;
  uint64_t removed_bytes_ = 0;
  uint64_t written_bytes_ = 0;
};

}  // namespace

Result<CollectReport> collect_garbage(ChunkStore& store, const std::stop_token& stop) {
  return Collector(store, stop).run();
}

}  // namespace space::storage
