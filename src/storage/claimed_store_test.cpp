#include "storage/object_store.h"

#include "base/testing.h"

namespace space::storage {
namespace {

using testing::FailsWith;
using testing::must;

class Claims : public ::testing::Test {
 protected:
  Result<std::unique_ptr<ObjectStore>> start(const char* server) const {
    return claim_for_one_server(must(open_object_store({.location = folder_.path() / "store"})),
                                folder_.path() / server);
  }

  const testing::TempFolder folder_;
};

TEST_F(Claims, OnlyTheFirstServerGetsTheStoreUntilItsMarkIsDeleted) {
  for (int starts = 0; starts < 3; ++starts) {
    const auto first = must(start("first"));
    EXPECT_THAT(start("second"), FailsWith(Code::failed_precondition, "another data folder"));
    must(first->put("snapshots/one", "root"));
  }
  must(must(start("first"))->remove(kOwnerMark));
  must(start("second"));
}

TEST_F(Claims, OfTwoCopiesOfADataFolderOnlyOneCanChangeTheStore) {
  const auto original = must(start("original"));
  fs::copy(folder_.path() / "original", folder_.path() / "copy");
  const auto copy = must(start("copy"));
  must(copy->put("packs/a/one", "pack"));

  EXPECT_THAT(original->remove("packs/a/one"), FailsWith(Code::failed_precondition, "no longer"));
  EXPECT_THAT(original->create("snapshots/one", "root"), FailsWith(Code::failed_precondition, "no longer"));
  EXPECT_THAT(start("original"), FailsWith(Code::failed_precondition, "another data folder"));
  EXPECT_EQ(must(copy->get("packs/a/one", 0, 10)), "pack");
}

}  // namespace
}  // namespace space::storage
