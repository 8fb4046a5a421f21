// The store against a model: under random histories, faults at every step, and interleaved collection.
#include "storage/testing.h"

namespace space::storage {
namespace {

using namespace space::testing;
using ::testing::IsEmpty;

void expect_sound_and_free_of_leaks(Bench& bench) {
  bench.expect_all_restore();
  must(bench.store->collect());
  bench.restart();
  bench.expect_all_restore();
  EXPECT_THAT(must(bench.store->verify()).damage, IsEmpty());
  for (const std::string& id : must(bench.store->list())) bench.remove(id);
  must(bench.store->collect());
  EXPECT_EQ(bench.objects.objects.size(), 0);
}

// Leaves "kept", and packs that are dead, mostly dead and live. The folder holds chunks of all three.
void prepare(Bench& bench) {
  patch(bench.work / "disk", 0, noise(1, 5 * kChunkBytes));
  must(bench.put("old"));
  patch(bench.work / "disk", 0, noise(2, 4 * kChunkBytes));
  must(bench.put("kept", "old"));
  patch(bench.work / "memory", 0, noise(3, kChunkBytes));
  must(bench.put("dead", "kept"));
  bench.remove("old");
  bench.remove("dead");
  patch(bench.work / "disk", 0, noise(1, kChunkBytes));
  patch(bench.work / "disk", kGiB, "new");
}

using Action = std::function<Status(Bench&)>;

// Repeats `operation` on a fresh store, with `event` at its first step, then at its second, and so on.
void at_every_step(const Action& operation, const Action& event,
                   const std::function<void(Bench&, const Status&)>& afterwards) {
  for (int chosen = 0;; ++chosen) {
    SCOPED_TRACE(concat("step ", chosen));
    Bench bench;
    prepare(bench);
    int step = 0;
    bench.objects.at_step = [&] { return step++ == chosen ? event(bench) : Status(); };
    const Status outcome = operation(bench);
    bench.objects.at_step = [] { return Status(); };
    if (step <= chosen) {
      EXPECT_GE(chosen, 6);
      return;
    }
    afterwards(bench, outcome);
    expect_sound_and_free_of_leaks(bench);
  }
}

Status put_new(Bench& bench) {
  TRY(bench.put("new", "kept"));
  return {};
}

Status collect(Bench& bench) {
  TRY(bench.store->collect());
  return {};
}

Status fill_the_disk(Bench& /*bench*/) {
  return fail(Code::disk_full, "no space");
}

void expect_success(Bench& /*bench*/, const Status& outcome) {
  must(outcome);
}

TEST(Faults, AFailedPutCanBeRepeated) {
  at_every_step(put_new, fill_the_disk, [](Bench& bench, const Status& outcome) {
    EXPECT_THAT(outcome, FailsWith(Code::disk_full, "no space"));
    must(put_new(bench));
  });
}

// A failed operation writes nothing more, so with a restart this is what a kill leaves.
TEST(Faults, AKilledPutIsWholeOrAbsent) {
  at_every_step(put_new, fill_the_disk, [](Bench& bench, const Status& /*outcome*/) {
    bench.restart();
    if (!bench.objects.objects.contains("snapshots/new")) bench.saved.erase("new");
  });
}

TEST(Faults, AFailedOrKilledCollectLosesNothing) {
  for (const bool killed : {false, true}) {
    const auto break_down = [](Bench& /*bench*/) -> Status { return fail(Code::internal, "no disk"); };
    at_every_step(collect, break_down, [&](Bench& bench, const Status& outcome) {
      EXPECT_THAT(outcome, FailsWith(Code::internal, "no disk"));
      if (killed) bench.restart();
      must(put_new(bench));
    });
  }
}

TEST(Faults, AFullDiskDoesNotFailACollect) {
  at_every_step(collect, fill_the_disk, expect_success);
}

Status remove_kept_and_collect(Bench& bench) {
  bench.remove("kept");
  return collect(bench);
}

TEST(Interleaving, CollectAtEveryStepOfAPut) {
  at_every_step(put_new, remove_kept_and_collect, expect_success);
}

TEST(Interleaving, ACollectLeavesAloneThePacksOfAPutUnderWay) {
  Bench bench;
  patch(bench.work / "disk", 0, noise(1, 5 * kChunkBytes));
  bool is_collecting = false;
  bench.objects.at_step = [&] {
    if (std::exchange(is_collecting, true)) return Status();
    EXPECT_EQ(must(bench.store->collect()).removed_packs, 0);
    is_collecting = false;
    return Status();
  };
  must(bench.put("new"));
  bench.objects.at_step = [] { return Status(); };
  bench.expect_all_restore();
}

TEST(Interleaving, PutAtEveryStepOfACollect) {
  const auto replace_kept = [](Bench& bench) {
    Status put = put_new(bench);
    bench.remove("kept");
    return put;
  };
  at_every_step(collect, replace_kept, expect_success);
}

TEST(Interleaving, CollectAtEveryStepOfAGet) {
  const auto get = [](Bench& bench) -> Status {
    const std::string expected = bench.saved.at("kept");
    TRY(bench.store->get("kept", bench.temp.path() / "out"));
    EXPECT_EQ(fingerprint(bench.temp.path() / "out"), expected);
    return {};
  };
  at_every_step(get, collect, expect_success);
  at_every_step(get, remove_kept_and_collect, [](Bench& /*bench*/, const Status& outcome) {
    EXPECT_TRUE(outcome || outcome.error().code == Code::not_found) << outcome.error().message;
  });
}

// Few contents at few places, so that dead chunks keep coming back.
void scribble(const fs::path& folder, std::mt19937_64& random) {
  const fs::path file = folder / concat("file", random() % 2);
  const uint64_t offset = ((random() % 3) * 511 * kMiB) + ((random() % 12) * (kChunkBytes / 2));
  const size_t length = 1 + ((random() % 4) * kChunkBytes);
  const uint64_t choice = random() % 8;
  patch(file, offset, choice == 0 ? std::string(length, '\0') : noise(random() % 3, length));
  if (choice == 1) fs::resize_file(file, offset + 5);
}

// As a VM does: pages of its disk appear anywhere in its memory, and then either may change.
void scribble_as_a_vm(const fs::path& folder, std::mt19937_64& random) {
  for (int writes = 0; writes < 12; ++writes) {
    std::string pages;
    for (uint64_t first = random() % 24, count = 1 + (random() % 5); count-- > 0; ++first)
      pages += first % 8 == 0 ? std::string(kPieceBytes, '\0') : noise(first, kPieceBytes);
    patch(folder / (random() % 2 == 0 ? "disk" : "memory"), (random() % 40) * kPieceBytes, pages);
  }
  if (random() % 4 == 0) patch(folder / "disk", 0, noise(random(), 48 * kPieceBytes));
  if (random() % 4 == 0 && path_exists(folder / "memory"))
    fs::resize_file(folder / "memory", random() % 150000);
}

TEST(Interleaving, ThreadsWriteAndReadBesideACollector) {
  Bench bench;
  SnapshotStore& store = *bench.store;
  const auto write = [&](uint64_t seed) {
    std::mt19937_64 random(seed);
    const TempFolder folder;
    for (int i = 1; i <= 20; ++i) {
      scribble(folder.path(), random);
      const Relative parent{.id = concat(seed, '-', i - 1)};
      must(store.put(
          {.id = concat(seed, '-', i), .domain = "tenant", .folder = folder.path(), .parent = parent}));
      must(store.remove(parent.id));
      EXPECT_EQ(restored(store, concat(seed, '-', i)), fingerprint(folder.path()));
    }
  };
  std::vector<std::future<void>> writers;
  for (const uint64_t seed : {1, 2, 3}) writers.push_back(std::async(std::launch::async, write, seed));
  for (auto& writer : writers) {
    while (writer.wait_for(1ms) != std::future_status::ready) must(store.collect());
    writer.get();
  }
  expect_sound_and_free_of_leaks(bench);
}

TEST(Model, RandomHistoriesAgree) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(concat("seed ", seed));
    std::mt19937_64 random(seed);
    Bench bench;
    for (int step = 0; step < 60; ++step) {
      const std::string id = concat(random() % 6);
      const uint64_t choice = random() % 10;
      if (choice < 5) {
        (seed % 2 == 0 ? scribble : scribble_as_a_vm)(bench.work, random);
        const std::string parent = concat(random() % 6);
        must(bench.put(id, parent, concat("domain", random() % 2)));
      } else if (choice == 5 && bench.saved.contains(id)) {
        must(remove_tree(bench.work));
        must(bench.store->get(id, bench.work));
        ASSERT_EQ(fingerprint(bench.work), bench.saved[id]);
      } else if (choice < 8) {
        bench.remove(id);
      } else if (choice == 8) {
        must(bench.store->collect());
      } else {
        bench.restart();
      }
      ASSERT_EQ(must(bench.store->list()).size(), bench.saved.size());
    }
    expect_sound_and_free_of_leaks(bench);
  }
}

}  // namespace
}  // namespace space::storage
