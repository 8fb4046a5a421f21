#include "runtime/firecracker/working_set.h"

#include "base/limits.h"
#include "base/testing.h"

namespace space::runtime::firecracker {
namespace {

TEST(WorkingSet, KeepsTheShortestRunsThatFit) {
  const testing::TempFolder folder;
  const SnapshotFiles snapshot{folder.path()};
  const Range high{uint64_t{60} << 30, kMiB};
  testing::must(save_working_set(snapshot, {{0, 900 * kMiB}, {1000 * kMiB, 100 * kMiB}, high}));
  EXPECT_THAT(read_working_set(snapshot),
              ::testing::ElementsAre(Range{1000 * kMiB, kMostWorkingSetBytes - kMiB}, high));
}

TEST(WorkingSet, IsEmptyIfMissingOrDamaged) {
  const testing::TempFolder folder;
  EXPECT_THAT(read_working_set({folder.path()}), ::testing::IsEmpty());
  for (const std::string& damaged : {std::string("odd"), std::string(8, '\xff'), std::string(kMiB, '\0')}) {
    testing::must(write_file(folder.path() / "working-set", damaged));
    EXPECT_THAT(read_working_set({folder.path()}), ::testing::IsEmpty());
  }
}

}  // namespace
}  // namespace space::runtime::firecracker
