// Small disks for the unit tests that fill them.
#pragma once

#include <sched.h>
#include <sys/mount.h>

#include <future>

#include "base/subprocess.h"
#include "base/testing.h"

namespace space::testing {

// Runs `body` on a thread with mounts of its own, or skips the test.
inline void with_own_mounts(const std::function<void()>& body) {
  if (::geteuid() != 0 || !find_program("mkfs.xfs")) GTEST_SKIP() << "needs root and mkfs.xfs";
  const auto run = [&] {
    if (::unshare(CLONE_NEWNS) < 0) return false;
    must(check(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "make mounts private"));
    body();
    return true;
  };
  if (!std::async(std::launch::async, run).get()) GTEST_SKIP() << "cannot make a mount namespace";
}

// `kind` is "ext4" or "xfs". The image is sparse.
inline void format_image(const fs::path& image, std::string_view kind, uint64_t bytes) {
  must(write_file(image, ""));
  fs::resize_file(image, bytes);
  must(kind == "xfs" ? run_program({"mkfs.xfs", "-q", "-K", "-m", "reflink=1", "-s", "size=4096", image})
                     : run_program({"mkfs.ext4", "-q", "-b", "4096", "-m", "0", image}));
}

class SmallDisk {
 public:
  // Its image lies beside `at`.
  SmallDisk(fs::path at, std::string_view kind, uint64_t bytes) : at_(std::move(at)) {
    const fs::path image = concat(at_, ".img");
    format_image(image, kind, bytes);
    must(make_folder(at_));
    must(run_program({"mount", "-o", "loop", image, at_}));
  }
  SmallDisk(const SmallDisk&) = delete;
  SmallDisk& operator=(const SmallDisk&) = delete;
  ~SmallDisk() { ::umount2(at_.c_str(), MNT_DETACH); }

  const fs::path& path() const { return at_; }

  // As another program would, to the last block.
  void fill() const {
    const Fd filler = must(open_file(at_ / "filler", O_WRONLY | O_CREAT));
    for (off_t step = off_t{1} << 28; step >= 4096;) {
      if (::fallocate(filler.get(), 0, static_cast<off_t>(must(file_size(filler.get()))), step) < 0)
        step /= 4;
    }
  }

  void make_room() const {
    fs::resize_file(at_ / "filler", 0);
    must(sync_path(at_ / "filler"));
  }

 private:
  fs::path at_;
};

}  // namespace space::testing
