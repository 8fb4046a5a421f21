#include "sandboxes/state/expiry.h"

#include "base/testing.h"
#include "machines/sandbox_id.h"

namespace space::sandboxes {
namespace {

constexpr Timestamp kLeaseStart{1000 * 24h};

SandboxRecord moved_to(const SandboxRecord& before, State state, Timestamp at) {
  SandboxRecord after = before;
  after.state = state;
  after.updated_at = at;
  after.machine_id = state == State::running ? "machine" : "";
  follow_with_term(before, after);
  return after;
}

std::optional<IdleAction> action_due(const SandboxRecord& record, Timestamp at) {
  return due_expiry(record, {}, at).transform([](const Expiry& expiry) { return expiry.action; });
}

TEST(Term, StartsWhenTheSandboxIsUp) {
  const SandboxRecord creating{{.lease = Term{.length = 10s, .ends_at = kLeaseStart}}};
  EXPECT_EQ(action_due(creating, kLeaseStart + 1h), std::nullopt);
  const SandboxRecord running = moved_to(creating, State::running, kLeaseStart + 1h);
  EXPECT_EQ(action_due(running, kLeaseStart + 1h + 9s), std::nullopt);
  EXPECT_EQ(action_due(running, kLeaseStart + 1h + 10s), IdleAction::remove);
}

TEST(Term, KeepsASleeperUntilItsRetentionEnds) {
  const SandboxRecord running{{.lease = Term{.length = 10s, .ends_at = kLeaseStart + 10s}},
                              {.state = State::running}};
  SandboxRecord asleep = moved_to(running, State::suspended, kLeaseStart);
  EXPECT_EQ(action_due(asleep, kLeaseStart + 1000h), std::nullopt);
  EXPECT_EQ(action_due(moved_to(asleep, State::running, kLeaseStart + 1h), kLeaseStart + 1h + 4min),
            std::nullopt);
  asleep.lease = Term{.retention = 2h, .ends_at = kLeaseStart};
  EXPECT_EQ(action_due(asleep, kLeaseStart + 119min), std::nullopt);
  EXPECT_EQ(action_due(asleep, kLeaseStart + 2h), IdleAction::remove);
}

TEST(Term, IsRenewedWhicheverWayAPausedSandboxComesToRun) {
  const SandboxRecord paused{{.lease = Term{.length = 1h, .ends_at = kLeaseStart}},
                             {.state = State::paused, .machine_id = "machine"}};
  for (const State through : {State::resuming, State::restoring, State::suspending}) {
    SandboxRecord record = moved_to(paused, through, kLeaseStart + 5h);
    record.state = State::running;
    EXPECT_EQ(action_due(record, kLeaseStart + 5h + 59min), std::nullopt);
    EXPECT_EQ(action_due(record, kLeaseStart + 6h), IdleAction::remove);
  }
}

TEST(Term, KeepsAFailedSandboxThatWasToPauseUntilItsRetentionEnds) {
  const SandboxRecord failed{
      {.lease = Term{.action = IdleAction::suspend, .retention = 2h, .ends_at = kLeaseStart}},
      {.state = State::failed}};
  EXPECT_EQ(action_due(failed, kLeaseStart + 1h), std::nullopt);
  EXPECT_EQ(action_due(failed, kLeaseStart + 2h), IdleAction::remove);
}

TEST(Term, RunsOnWhenTheGuestPowersOff) {
  const SandboxRecord restoring{{.lease = Term{.length = 1h, .ends_at = kLeaseStart + 1h}},
                                {.state = State::restoring, .end_reason = EndReason::powered_off}};
  const SandboxRecord off = moved_to(restoring, State::stopped, kLeaseStart);
  EXPECT_EQ(action_due(off, kLeaseStart + 59min), std::nullopt);
  EXPECT_EQ(action_due(off, kLeaseStart + 1h), IdleAction::remove);
}

TEST(ShortId, GoesBothWaysAndLeavesOtherTextAlone) {
  const std::string id = "sbx_01900000-0000-7000-8000-0123456789ab";
  EXPECT_EQ(machines::short_id(id), "019000000000700080000123456789ab");
  EXPECT_EQ(machines::full_id(machines::short_id(id)), id);
  EXPECT_EQ(machines::full_id(id), id);
  EXPECT_EQ(machines::full_id(std::string(machines::kShortIdBytes, 'z')),
            std::string(machines::kShortIdBytes, 'z'));
}

}  // namespace
}  // namespace space::sandboxes
