#include "machines/capture_budget.h"

#include "base/testing.h"

namespace space::machines {
namespace {

TEST(CaptureBudget, LendsUpToItsLimitAndMoreOnlyAlone) {
  CaptureBudget budget([] { return 100; });
  const auto borrow = [&](uint64_t bytes) { return budget.borrow(bytes, Steady::now()); };
  {
    const auto first = testing::must(borrow(60));
    const auto second = testing::must(borrow(40));
    EXPECT_THAT(borrow(1), testing::FailsWith(Code::no_capacity, "other snapshots"));
  }
  const auto large = testing::must(borrow(500));
  EXPECT_FALSE(borrow(1));
}

TEST(CaptureBudget, ASmallCaptureDoesNotOvertakeALargeOne) {
  CaptureBudget budget([] { return 100; });
  auto first = testing::must(budget.borrow(10, Steady::now()));
  const std::jthread large([&] { EXPECT_TRUE(budget.borrow(100, after(60s))); });
  ASSERT_TRUE(testing::eventually([&] { return budget.waiting() == 1; }));
  EXPECT_FALSE(budget.borrow(10, Steady::now()));
  first.reset();
}

}  // namespace
}  // namespace space::machines
