#include "runtime/firecracker/guest_memory.h"

#include "base/limits.h"
#include "base/testing.h"

namespace space::runtime::firecracker {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr std::string_view kLowPieces =
    "555500000000-555500100000 r-xp 00000000 00:2a 2          /program/firecracker\n"
    "7f0000000000-7f0000200000 rw-p 00000000 00:00 0 \n"
    "7f0000200000-7f0000400000 rw-p 00200000 07:00 131        /files/memory (deleted)\n"
    "7f0000600000-7f0010000000 rw-p 00600000 07:00 131        /files/memory (deleted)\n";

TEST(FindRegions, FindsTheWholeFromThePiecesThatTheBalloonLeft) {
  EXPECT_THAT(find_regions(kLowPieces, 256 * kMiB), ElementsAre(Region{0x7f0000000000, {0, 256 * kMiB}}));
}

TEST(FindRegions, FindsHighMemoryApart) {
  const std::string maps =
      concat("7e00c0000000-7e0100000000 rw-p c0000000 07:00 131 /files/memory\n", kLowPieces);
  EXPECT_THAT(find_regions(maps, 4096 * kMiB),
              ElementsAre(Region{0x7f0000000000, {0, 3072 * kMiB}},
                          Region{0x7e0000000000, {3072 * kMiB, 1024 * kMiB}}));
}

TEST(FindGivenBack, TakesOnlyWhatIsInTheRegionAndHasNoFile) {
  const std::string maps = concat("7effff000000-7f0000000000 rw-p 00000000 00:00 0 \n", kLowPieces,
                                  "7f0000400000-7f0000600000 rw-p 00000000 00:00 0      [heap]\n",
                                  "7f000fe00000-7f0020000000 rw-p 00000000 00:00 0 \n");
  EXPECT_THAT(find_given_back(maps, {0x7f0000000000, {0, 256 * kMiB}}),
              ElementsAre(Range{0, 2 * kMiB}, Range{254 * kMiB, 2 * kMiB}));
}

TEST(FindRegions, GuessesNothing) {
  EXPECT_THAT(find_regions("7f0000000000-7f0010000000 rw-p 00000000 00:00 0 \n", 256 * kMiB), IsEmpty());
  EXPECT_THAT(find_regions(kLowPieces, 4096 * kMiB), IsEmpty());
  EXPECT_THAT(
      find_regions(concat(kLowPieces, "1000-2000 rw-p 00000000 07:00 131 /files/memory\n"), 256 * kMiB),
      IsEmpty());
  EXPECT_THAT(find_regions("? /files/memory\n", 256 * kMiB), IsEmpty());
}

}  // namespace
}  // namespace space::runtime::firecracker
