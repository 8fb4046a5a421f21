#include <future>

#include "base/testing.h"
#include "sandboxes/state/expiry.h"
#include "sandboxes/state/lifecycle.h"
#include "sandboxes/state/turns.h"
#include "snapshots/collector.h"

namespace space::sandboxes {
namespace {

constexpr Timestamp kStart{1000 * 24h};

TEST(Lifecycle, TakesTheHardestActionThatIsDue) {
  const Lifecycle lifecycle{
      .stages = {{.after = 1h, .action = IdleAction::remove},
                 {.watches = Activity::command, .after = 1min, .action = IdleAction::pause}}};
  LastUse last;
  last.note(Activity::command, kStart);
  last.note(Activity::access, kStart + 30min);
  const SandboxRecord running{{.lifecycle = lifecycle}, {.state = State::running}};
  const auto due = [&](Timestamp at) {
    return due_expiry(running, last, at).transform([](const Expiry& expiry) { return expiry.action; });
  };
  EXPECT_EQ(due(kStart + 59s), std::nullopt);
  EXPECT_EQ(due(kStart + 89min), IdleAction::pause);
  EXPECT_EQ(due(kStart + 90min), IdleAction::remove);
}

TEST(Lifecycle, ABusyGuestPutsAStageOffOnlySoFar) {
  const IdleStage stage{.after = 1min, .busy_guest_extension = 10min};
  EXPECT_EQ(stage.due({.access = kStart, .guest = kStart + 5min}), kStart + 6min);
  EXPECT_EQ(stage.due({.access = kStart, .guest = kStart + 5h}), kStart + 11min);
}

TEST(Lifecycle, ACommandIsAnAccessToo) {
  EXPECT_TRUE(Lifecycle{.wake_on = {Activity::access}}.wakes_on(Activity::command));
  EXPECT_FALSE(Lifecycle{.wake_on = {Activity::command}}.wakes_on(Activity::access));
  EXPECT_FALSE(Lifecycle::standard().wakes_on(Activity::command));
}

TEST(Retention, TenDaysOfMinutesThinToAFewDozenThatSpanAWeek) {
  std::vector<Timestamp> kept;
  Timestamp at = kStart;
  for (; at < kStart + (10 * 24h); at += 1min) {
    kept.push_back(at);
    const std::vector<size_t> dropped = snapshots::thin_out(kept, at);
    for (size_t i = dropped.size(); i-- > 0;) kept.erase(kept.begin() + static_cast<ptrdiff_t>(dropped[i]));
  }
  EXPECT_LE(kept.size(), 10 + 12 + 24 + 8);
  EXPECT_GE(at - kept.front(), 6 * 24h);
  EXPECT_EQ(kept.end()[-10], at - 10min);
  for (size_t i = 1; i < kept.size(); ++i) {
    const Duration age = at - kept[i - 1];
    EXPECT_LE(kept[i] - kept[i - 1], age <= 1h    ? Duration(5min)
                                     : age <= 24h ? Duration(1h)
                                                  : Duration(24h))
        << i;
  }
}

TEST(Turns, ComeInTheOrderAskedAndSkipThoseWhoLeft) {
  Turns turns;
  Turn first = turns.take();
  Turn second = turns.take();
  const Turn third = turns.take();
  auto waiting = std::async(std::launch::async, [&] { third.wait(); });
  second.leave();
  EXPECT_EQ(waiting.wait_for(20ms), std::future_status::timeout);
  first.leave();
  waiting.get();
  EXPECT_EQ(turns.length(), 1);
}

}  // namespace
}  // namespace space::sandboxes
