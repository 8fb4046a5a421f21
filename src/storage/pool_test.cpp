#include "storage/pool.h"

#include <sys/stat.h>

#include "storage/testing.h"

namespace space::storage {
namespace {

using namespace space::testing;

TEST(Pool, ImportsAFileWithItsHoles) {
  const TempFolder outside;
  const TempFolder inside;
  patch(outside.path() / "disk", 5, noise(1, kMiB + 7));
  patch(outside.path() / "disk", kGiB, "far");
  fs::resize_file(outside.path() / "disk", 2 * kGiB);

  must(Pool::import_file(outside.path() / "disk", inside.path() / "disk"));
  EXPECT_EQ(fingerprint(inside.path()), fingerprint(outside.path()));
  struct stat status{};
  ASSERT_EQ(::stat((inside.path() / "disk").c_str(), &status), 0);
  EXPECT_LT(status.st_blocks * 512, 64 * kMiB);
}

}  // namespace
}  // namespace space::storage
