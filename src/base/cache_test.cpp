#include "base/cache.h"

#include <sys/stat.h>

#include <atomic>
#include <csignal>
#include <latch>
#include <thread>

#include "base/testing.h"
#include "base/undo.h"

namespace space {
namespace {

using ::testing::ElementsAre;
using testing::FailsWith;
using testing::must;

void quietly(std::string_view /*step*/) {}

Status write_whole(const fs::path& folder) {
  return write_file(folder / "whole", "");
}

class CacheTest : public ::testing::Test {
 protected:
  const testing::TempFolder folder_;
  const fs::path entry_ = folder_.path() / "cache/shelf/entry";
};

TEST_F(CacheTest, AFailureLeavesNothing) {
  const auto fill = [](const fs::path& folder) -> Status {
    TRY(write_file(folder / "half", ""));
    return fail(Code::unavailable, "the mirror is down");
  };
  EXPECT_THAT(ensure_cached(entry_, fill, quietly), FailsWith(Code::unavailable, "mirror"));
  EXPECT_THAT(must(list_folder(entry_.parent_path())), ElementsAre("lock"));
}

TEST_F(CacheTest, WhatAKilledProcessLeftIsNotUsed) {
  const auto fill = [](const fs::path& folder) -> Status {
    TRY(write_file(folder / "half", ""));
    return check(::raise(SIGKILL), "die");
  };
  EXPECT_EXIT(must(ensure_cached(entry_, fill, quietly)), ::testing::KilledBySignal(SIGKILL), "");
  EXPECT_FALSE(path_exists(entry_));
  must(ensure_cached(entry_, write_whole, quietly));
  EXPECT_THAT(must(list_folder(entry_)), ElementsAre("whole"));
}

TEST_F(CacheTest, OneFillsWhileTheOthersWait) {
  std::latch waiting(3);
  std::atomic<int> fills = 0;
  const auto fill = [&](const fs::path& folder) {
    if (++fills == 1) waiting.wait();
    return write_whole(folder);
  };
  {
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        EXPECT_TRUE(ensure_cached(entry_, fill, [&](std::string_view) { waiting.count_down(); }));
        EXPECT_TRUE(path_exists(entry_ / "whole"));
      });
    }
  }
  EXPECT_EQ(fills, 1);
}

TEST_F(CacheTest, AnyUserCanEnterItWhateverTheUmask) {
  const Undo restore([old = ::umask(077)] { ::umask(old); });
  must(ensure_cached(entry_, write_whole, quietly));
  for (fs::path folder = entry_; folder != folder_.path(); folder = folder.parent_path()) {
    EXPECT_EQ(fs::status(folder).permissions(), fs::perms{0755}) << folder;
  }
}

}  // namespace
}  // namespace space
