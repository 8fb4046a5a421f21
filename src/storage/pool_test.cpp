#include "storage/pool.h"

#include <sys/stat.h>

#include "base/testing_disks.h"
#include "storage/testing.h"

namespace space::storage {
namespace {

using namespace space::testing;

// A pool whose room is only numbers, in MiB.
struct FakePool {
  FakePool(uint64_t pool_mib, uint64_t host_mib, bool is_image) : inside(pool_mib), host(host_mib) {
    Pool::Options options{.folder = temp.path(), .min_free_bytes = kGiB};
    options.measure = [this, is_image] {
      return Pool::Room{
          .pool = (is_image ? inside : host) * kMiB, .host = host * kMiB, .is_set_aside = is_image};
    };
    if (is_image) {
      options.resize = [this](uint64_t bytes) {
        host = host + inside - (bytes / kMiB);
        inside = bytes / kMiB;
        return Status();
      };
    }
    pool = must(Pool::open(std::move(options)));
  }

  TempFolder temp;
  uint64_t inside;
  uint64_t host;
  std::optional<Pool> pool;
};

TEST(Pool, AsGuestsFillAnImageCachesGoThenWorkIsRefusedThenTheyAreHeld) {
  FakePool image(0, 8192, true);
  const Pool& pool = *image.pool;
  std::vector<std::string> events;
  const auto note = [&](bool happened, const std::string& event) {
    if (happened && std::ranges::count(events, event) == 0) events.push_back(event);
  };
  while (!pool.is_short(false, 2)) {
    image.inside -= 50;
    must(pool.adjust());
    note(pool.is_tight(), "tight");
    note(!pool.require_room(), "refused");
  }
  EXPECT_THAT(events, ::testing::ElementsAre("tight", "refused"));
  EXPECT_EQ(image.host * kMiB, Pool::kLeftToHost);
  EXPECT_GT(image.inside, 256);
  EXPECT_THAT(pool.make_room(kMiB), FailsWith(Code::no_capacity, "disk is full"));

  // A sandbox is deleted.
  image.inside += 6000;
  EXPECT_FALSE(pool.is_short(true, 2));
  must(pool.require_room());
  for (int step = 0; step < 10; ++step) must(pool.adjust());
  EXPECT_LT(image.inside, 1700);
}

TEST(Pool, AnotherProgramHoldsGuestsOnlyIfItCanTakeTheirRoom) {
  for (const bool is_image : {true, false}) {
    FakePool fake(0, 8192, is_image);
    fake.host = 0;
    must(fake.pool->adjust());
    EXPECT_EQ(fake.pool->is_short(false, 1), !is_image);
    EXPECT_THAT(fake.pool->require_room(), FailsWith(Code::no_capacity, "min_free_disk_mib"));
  }
}

TEST(Pool, ACapturesSizeCounts) {
  FakePool image(0, 4096, true);
  must(image.pool->require_room(3 * kGiB));
  EXPECT_THAT(image.pool->require_room(4 * kGiB), FailsWith(Code::no_capacity, "up to 4096 MiB"));
  must(image.pool->make_room(2 * kGiB));
  EXPECT_GT(image.inside, 2048 + 256);
}

TEST(Store, IsCollectedOnADiskWithNoFreeBlock) {
  Bench bench;
  with_own_mounts([&] {
    const SmallDisk disk(bench.temp.path() / "host", "ext4", 96 * kMiB);
    const auto objects = must(open_object_store({.location = disk.path() / "store"}));
    SnapshotStore store(*objects, bench.keys);
    // The one pack stays in use, so nothing is freed without writing.
    patch(bench.work / "disk", 0, noise(1, 4 * kMiB));
    must(store.put({.id = "large", .domain = "tenant", .folder = bench.work}));
    fs::resize_file(bench.work / "disk", kMiB);
    must(store.put({.id = "small", .domain = "tenant", .folder = bench.work}));
    disk.fill();
    must(store.remove("large"));
    disk.fill();
    EXPECT_GT(must(store.collect()).freed_bytes, 2 * kMiB);
    EXPECT_EQ(restored(store, "small"), fingerprint(bench.work));
  });
}

TEST(Pool, ImportsAFileWithItsHoles) {
  const FakePool fake(0, 8192, false);
  const TempFolder outside;
  const TempFolder inside;
  patch(outside.path() / "disk", 5, noise(1, kMiB + 7));
  patch(outside.path() / "disk", kGiB, "far");
  fs::resize_file(outside.path() / "disk", 2 * kGiB);

  must(fake.pool->import_file(outside.path() / "disk", inside.path() / "disk"));
  EXPECT_EQ(fingerprint(inside.path()), fingerprint(outside.path()));
  struct stat status{};
  ASSERT_EQ(::stat((inside.path() / "disk").c_str(), &status), 0);
  EXPECT_LT(status.st_blocks * 512, 64 * kMiB);
}

}  // namespace
}  // namespace space::storage
