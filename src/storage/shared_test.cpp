// Several stores on one set of objects. The others act between any two steps of a put, a get or a collection.
#include "storage/testing.h"

namespace space::storage {
namespace {

using namespace space::testing;

constexpr size_t kProcesses = 3;
constexpr uint64_t kChunksInFile = 6;
// So few that a put often finds its chunks in a dead pack.
constexpr uint64_t kContents = 14;

class SharedModel final : public Peers {
 public:
  explicit SharedModel(uint64_t seed) : random_(seed) {
    for (size_t i = 0; i < kProcesses; ++i) restart(i);
    objects.at_step = [this] { return interleave(); };
  }

  void restart(size_t i) {
    stores[i] = std::make_unique<SnapshotStore>(objects, keys_);
    stores[i]->avoid(condemned, revision_);
  }

  Result<std::set<std::string>> condemn(const std::set<std::string>& names) override {
    // Puts that began after the first mark, and end while the collector waits.
    for (int i = 0; i < 2; ++i) act();
    condemned.insert(names.begin(), names.end());
    ++revision_;
    for (const auto& store : stores) {
      store->avoid(condemned, revision_);
      if (store->oldest_revision_in_use() < revision_)
        return fail(Code::timed_out, "injected: a put goes on");
    }
    return condemned;
  }

  Status confirm() override { return is_chaotic && one_in(30) ? fail(Code::conflict, "injected") : Status(); }

  Status forget(const std::set<std::string>& names) override {
    for (const std::string& name : names) {
      EXPECT_FALSE(objects.objects.contains(name));
      condemned.erase(name);
    }
    ++revision_;
    return {};
  }

  // By a process that is not in the middle of something.
  void act() {
    const size_t i = random_() % kProcesses;
    if (std::exchange(busy_[i], true)) return;
    if (one_in(2)) stores[i]->avoid(condemned, revision_);
    const uint64_t choice = random_() % 20;
    if (choice < 7) {
      put(*stores[i]);
    } else if (choice < 10) {
      get(*stores[i]);
    } else if (choice < 15) {
      remove(*stores[i]);
    } else if (choice < 19) {
      collect(*stores[i]);
    } else {
      restart(i);
    }
    busy_[i] = false;
  }

  MemoryStore objects;
  std::array<std::unique_ptr<SnapshotStore>, kProcesses> stores;
  std::set<std::string> condemned;
  std::map<std::string, std::string> saved;
  bool is_chaotic = true;
  uint64_t removed_packs = 0;

 private:
  bool one_in(uint64_t chances) { return random_() % chances == 0; }

  std::string any_snapshot() {
    return saved.empty() ? "" : std::next(saved.begin(), random_() % saved.size())->first;
  }

  Status interleave() {
    if (is_chaotic && one_in(25)) act();
    return {};
  }

  void put(SnapshotStore& store) {
    const TempFolder folder;
    for (uint64_t chunk = 0; chunk < kChunksInFile; ++chunk)
      patch(folder.path() / "disk", chunk * kChunkBytes,
            noise((chunk + random_() % 3) * 7 % kContents + era_, 64));
    if (one_in(4)) era_ = random_() % 3 * kContents;
    PutRequest request{
        .id = concat('s', ++puts_), .domain = one_in(4) ? "other" : "tenant", .folder = folder.path()};
    if (const std::string parent = any_snapshot(); !parent.empty() && one_in(2))
      request.parent = Relative{.id = parent};
    must(store.put(request));
    saved[request.id] = fingerprint(folder.path());
  }

  void get(SnapshotStore& store) {
    const std::string id = any_snapshot();
    if (id.empty()) return;
    const std::string content = restored(store, id);
    if (const auto kept = saved.find(id); kept != saved.end()) {
      EXPECT_EQ(content, kept->second) << id;
    }
  }

  void remove(SnapshotStore& store) {
    const std::string id = any_snapshot();
    if (id.empty() || std::exchange(is_collector_busy_, true)) return;
    saved.erase(id);
    must(store.remove(id));
    is_collector_busy_ = false;
  }

  void collect(SnapshotStore& store) {
    if (std::exchange(is_collector_busy_, true)) return;
    const Result<CollectReport> report = store.collect(*this);
    EXPECT_TRUE(report || report.error().message.contains("injected")) << report.error().message;
    if (report) removed_packs += report->removed_packs;
    is_collector_busy_ = false;
  }

  FixedKeys keys_;
  std::mt19937_64 random_;
  std::array<bool, kProcesses> busy_{};
  bool is_collector_busy_ = false;
  uint64_t revision_ = 0;
  uint64_t puts_ = 0;
  uint64_t era_ = 0;
};

TEST(SharedStore, KeepsEverySnapshotWhateverTheOrder) {
  uint64_t removed_packs = 0;
  for (uint64_t seed = 0; seed < 8; ++seed) {
    SCOPED_TRACE(seed);
    SharedModel model(seed);
    for (int step = 0; step < 60; ++step) model.act();
    model.is_chaotic = false;
    for (const auto& store : model.stores) {
      for (const auto& [id, content] : model.saved) EXPECT_EQ(restored(*store, id), content) << id;
      EXPECT_TRUE(must(store->verify()).damage.empty());
    }
    removed_packs += model.removed_packs;
  }
  EXPECT_GT(removed_packs, 100);
}

struct QuietPeers final : Peers {
  Result<std::set<std::string>> condemn(const std::set<std::string>& names) override {
    condemned.insert(names.begin(), names.end());
    return condemned;
  }
  Status confirm() override { return confirmed; }
  Status forget(const std::set<std::string>& names) override {
    for (const std::string& name : names) condemned.erase(name);
    return {};
  }

  std::set<std::string> condemned;
  Status confirmed;
};

TEST(SharedStore, APutTakesNothingFromAPackThatIsCondemnedOrGone) {
  Bench writer;
  patch(writer.work / "disk", 0, noise(1, 4 * kChunkBytes));
  writer.store->avoid({}, 0);
  SnapshotStore collector(writer.objects, writer.keys);
  QuietPeers peers;

  must(writer.put("a"));
  writer.remove("a");
  peers.confirmed = fail(Code::conflict, "replaced");
  EXPECT_THAT(collector.collect(peers), FailsWith(Code::conflict, "replaced"));
  writer.store->avoid(peers.condemned, 1);
  EXPECT_GT(must(writer.put("b")).added_bytes, 4 * kChunkBytes);

  writer.remove("b");
  peers.confirmed = {};
  must(collector.collect(peers));
  EXPECT_EQ(writer.objects.stored_bytes(), 0);
  EXPECT_TRUE(peers.condemned.empty());
  // It has missed the revision that condemned them.
  writer.store->avoid({}, 3);
  must(writer.put("c"));
  EXPECT_EQ(restored(collector, "c"), writer.saved["c"]);
}

TEST(SharedStore, APutHoldsItsRevisionUntilItEnds) {
  Bench bench;
  bench.store->avoid({}, 4);
  patch(bench.work / "disk", 0, "x");
  bench.objects.at_step = [&] {
    bench.store->avoid({}, 5);
    EXPECT_EQ(bench.store->oldest_revision_in_use(), 4);
    return Status();
  };
  must(bench.put("a"));
  EXPECT_EQ(bench.store->oldest_revision_in_use(), 5);
}

}  // namespace
}  // namespace space::storage
