// The pool's image on a small host disk that really fills.
#include "launcher/pool.h"

#include <random>

#include "base/limits.h"
#include "base/testing_disks.h"
#include "base/undo.h"

namespace space::launcher {
namespace {

using testing::must;

class PoolOnSmallDisk : public ::testing::Test {
 protected:
  void on_host(uint64_t bytes, const std::function<void()>& body) {
    testing::with_own_mounts([&] {
      host_.emplace(temp_.path() / "host", "ext4", bytes);
      must(make_folder(pool()));
      const Undo unmount([&] {
        ::umount2(pool().c_str(), MNT_DETACH);
        host_.reset();
      });
      body();
    });
  }

  fs::path pool() const { return temp_.path() / "host/pool"; }
  fs::path image() const { return temp_.path() / "host/pool.img"; }
  uint64_t pool_mib() const { return must(free_bytes_at(pool())) / kMiB; }
  uint64_t host_mib() const { return must(free_bytes_at(image())) / kMiB; }
  PoolImage mount() const { return must(open_pool(pool(), image(), temp_.path())).value(); }

  PoolImage open() const {
    PoolImage opened = mount();
    must(opened.secure());
    return opened;
  }

  static std::string piece(size_t number) {
    return std::string(kMiB, static_cast<char>('a' + (number % 26)));
  }

  // All that write(2) accepts must reach the disk. Gives the MiB that it did.
  size_t write_up_to(const std::string& name, size_t mib) const {
    const Fd file = must(open_file(pool() / name, O_WRONLY | O_CREAT));
    size_t written = 0;
    while (written < mib && write_all(file.get(), piece(written))) ++written;
    must(check(::fsync(file.get()), "sync ", name));
    ::posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED);
    return written;
  }

  void expect_whole(const std::string& name, size_t mib) const {
    const Fd file = must(open_file(pool() / name, O_RDONLY));
    std::string found(kMiB, '\0');
    for (size_t number = 0; number < mib; ++number) {
      must(read_at(file.get(), found, number * kMiB));
      ASSERT_TRUE(found == piece(number)) << name << " at MiB " << number;
    }
  }

  void expect_every_free_block_to_be_real() const {
    host_->fill();
    const size_t written = write_up_to("last", SIZE_MAX);
    EXPECT_GT(written, 32);
    expect_whole("last", written);
  }

  testing::TempFolder temp_;
  std::optional<testing::SmallDisk> host_;
};

TEST_F(PoolOnSmallDisk, KeepsWhatItAcceptsHoweverItHasBeenResized) {
  on_host(kGiB, [&] {
    const PoolImage resized = open();
    std::mt19937 random(1);
    for (int round = 0; round < 8; ++round) {
      const uint64_t wanted = 64 + (random() % 400);
      const uint64_t together = pool_mib() + host_mib();
      must(resized.resize(wanted * kMiB));
      must(sync_path(image()));
      EXPECT_NEAR(pool_mib(), wanted, 2);
      EXPECT_NEAR(pool_mib() + host_mib(), together, 4);
      write_up_to(concat("file", round), 3);
      if (round % 2 == 1) must(remove_tree(pool() / concat("file", round - 1)));
      testing::eventually(
          [&, last = uint64_t{0}]() mutable { return std::exchange(last, pool_mib()) == pool_mib(); });
    }
    must(resized.resize(64 * kMiB));
    must(resized.erase_free_blocks());
    host_->fill();
    EXPECT_THAT(resized.resize(kGiB), testing::FailsWith(Code::disk_full, "No space"));
    EXPECT_EQ(must(resized.unbacked_bytes()), 0);
    expect_every_free_block_to_be_real();
    expect_whole("file7", 3);
  });
}

TEST_F(PoolOnSmallDisk, GrowsPastItsImagesFirstSize) {
  on_host(kGiB, [&] {
    testing::format_image(image(), "xfs", 320 * kMiB);
    const PoolImage grown = open();
    must(grown.resize(600 * kMiB));
    EXPECT_NEAR(pool_mib(), 600, 16);
    must(grown.resize(64 * kMiB));
    EXPECT_GT(host_mib(), 700);
    expect_every_free_block_to_be_real();
  });
}

TEST_F(PoolOnSmallDisk, ASparseImageOnAFullDiskOpensWholeAndIsSecuredOnceItCanBe) {
  on_host(kGiB, [&] {
    testing::format_image(image(), "xfs", 16 * kGiB);
    const PoolImage sparse = mount();
    write_up_to("old", 8);
    host_->fill();
    must(sparse.secure());
    expect_whole("old", 8);
    EXPECT_GT(must(sparse.unbacked_bytes()), 0);
    EXPECT_THAT(sparse.resize(64 * kMiB), testing::FailsWith(Code::disk_full, "to be safe"));

    host_->make_room();
    must(sparse.resize(64 * kMiB));
    EXPECT_EQ(must(sparse.unbacked_bytes()), 0);
    expect_every_free_block_to_be_real();
    expect_whole("old", 8);
  });
}

TEST_F(PoolOnSmallDisk, AFullFolderThatCanReflinkGetsNoImage) {
  testing::with_own_mounts([&] {
    const testing::SmallDisk host(temp_.path() / "host", "xfs", 320 * kMiB);
    must(make_folder(pool() / "machines"));
    host.fill();
    EXPECT_FALSE(must(open_pool(pool(), image(), temp_.path())));
  });
}

}  // namespace
}  // namespace space::launcher
