#include "base/turnstile.h"

#include "base/tasks.h"
#include "base/testing.h"

namespace space {
namespace {

TEST(TurnstileTest, TheyEnterInTheOrderInWhichTheyCame) {
  Turnstile turnstile(2, 1h);
  const Turnstile::Pass all_along = turnstile.enter(1h);
  Turnstile::Pass second = turnstile.enter(1h);
  std::vector<size_t> order;
  Tasks comers;
  for (size_t number = 0; number < 8; ++number) {
    testing::must(comers.spawn([&, number] {
      const Turnstile::Pass pass = turnstile.enter(1h);
      order.push_back(number);
    }));
    while (turnstile.waiting() == number) std::this_thread::yield();
  }
  EXPECT_THAT(order, ::testing::IsEmpty());
  second.reset();
  comers.wait();
  EXPECT_THAT(order, ::testing::ElementsAre(0, 1, 2, 3, 4, 5, 6, 7));
}

TEST(UntilFailureTest, BeginsNoMoreAfterAFailure) {
  std::atomic<size_t> begun = 0;
  const Status done = until_failure(100, 4, [&](size_t) -> Status {
    ++begun;
    return fail(Code::unavailable, "away");
  });
  EXPECT_THAT(done, testing::FailsWith(Code::unavailable, "away"));
  EXPECT_LE(begun, 4);
}

TEST(TurnstileTest, OneThatHasWaitedItsLongestGoesInPastTheQueue) {
  Turnstile turnstile(1, 1h);
  Tasks comers;
  const Turnstile::Pass stuck = turnstile.enter(1h);
  testing::must(comers.spawn([&] { turnstile.enter(1h); }));
  while (turnstile.waiting() == 0) std::this_thread::yield();
  turnstile.enter(1ms);
  EXPECT_EQ(turnstile.waiting(), 1);
}

TEST(TurnstileTest, OneThatStaysTooLongMakesRoom) {
  Turnstile turnstile(1, 20ms);
  const Deadline earliest = after(20ms);
  const Turnstile::Pass stuck = turnstile.enter(1h);
  const Turnstile::Pass next = turnstile.enter(1h);
  EXPECT_GE(Steady::now(), earliest);
}

}  // namespace
}  // namespace space
