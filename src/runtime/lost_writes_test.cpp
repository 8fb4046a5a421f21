// Write-backs that really fail, in a sparse image whose host disk is full.
#include "base/limits.h"
#include "base/testing_disks.h"
#include "runtime/disk_watch.h"
#include "runtime/memory_image.h"

namespace space::runtime {
namespace {

void on_sparse_pool(const std::function<void(const MachineSpec&, const testing::SmallDisk& host)>& body) {
  const testing::TempFolder temp;
  testing::with_own_mounts([&] {
    const testing::SmallDisk host(temp.path() / "host", "ext4", 160 * kMiB);
    const testing::SmallDisk pool(host.path() / "pool", "xfs", kGiB);
    body({.size = {.memory_mib = 4}, .folder = pool.path()}, host);
    host.make_room();
  });
}

TEST(LostWrites, FailEveryLaterCaptureThoughTheVmmWasToldFirst) {
  on_sparse_pool([](const MachineSpec& spec, const testing::SmallDisk& host) {
    const Fd vmm = testing::must(open_file(spec.disk(), O_RDWR | O_CREAT));
    DiskWatch watch;
    testing::must(watch.open(spec));
    testing::must(watch.write_back());
    host.fill();
    testing::must(write_all(vmm.get(), std::string(4 * kMiB, 'B')));
    ASSERT_LT(::fsync(vmm.get()), 0);
    host.make_room();

    EXPECT_THAT(watch.write_back(), testing::FailsWith(Code::corrupt, "lost writes"));
    EXPECT_THAT(watch.write_back(), testing::FailsWith(Code::corrupt, "lost writes"));
    DiskWatch of_next_server;
    testing::must(of_next_server.open(spec));
    EXPECT_THAT(of_next_server.write_back(), testing::FailsWith(Code::corrupt, "lost writes"));
  });
}

TEST(LostWrites, OfMemoryAreWrittenAgainByTheNextCapture) {
  on_sparse_pool([](const MachineSpec& spec, const testing::SmallDisk& host) {
    const auto capture = [&](char letter, const std::string& name) -> Status {
      MemoryImage image = TRY(MemoryImage::open(spec, uint64_t{spec.size.memory_mib} << 20));
      for (uint64_t at = 0; at < image.size(); at += kPageBytes)
        TRY(image.offer_page(at, std::string(kPageBytes, letter)));
      return image.save_as(spec.folder / name);
    };
    testing::must(capture('A', "first"));
    testing::must(sync_path(spec.folder / "first"));
    host.fill();
    ASSERT_FALSE(capture('B', "second"));
    host.make_room();

    testing::must(MemoryImage::forget_cache(spec));
    testing::must(capture('B', "third"));
    EXPECT_TRUE(testing::must(read_file(spec.folder / "third")) == std::string(4 * kMiB, 'B'));
  });
}

}  // namespace
}  // namespace space::runtime
