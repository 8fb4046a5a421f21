#include "node/lease.h"

#include "base/testing.h"
#include "node/sandbox_id.h"

namespace space::node {
namespace {

constexpr Timestamp kLeaseStart{1000 * 24h};

SandboxRecord moved_to(const SandboxRecord& before, State state, Timestamp at) {
  SandboxRecord after = before;
  after.state = state;
  after.updated_at = at;
  after.machine_id = state == State::running ? "machine" : "";
  follow_with_lease(before, after);
  return after;
}

TEST(Lease, StartsWhenTheSandboxIsUp) {
  const SandboxRecord creating{.lease = Lease{.length = 10s, .ends_at = kLeaseStart}};
  EXPECT_EQ(lease_action(creating, kLeaseStart + 1h), std::nullopt);
  const SandboxRecord running = moved_to(creating, State::running, kLeaseStart + 1h);
  EXPECT_EQ(lease_action(running, kLeaseStart + 1h + 9s), std::nullopt);
  EXPECT_EQ(lease_action(running, kLeaseStart + 1h + 10s), IdleAction::remove);
}

TEST(Lease, KeepsASleeperUntilItsRetentionEnds) {
  const SandboxRecord running{.lease = Lease{.length = 10s, .ends_at = kLeaseStart + 10s},
                              .state = State::running};
  SandboxRecord asleep = moved_to(running, State::suspended, kLeaseStart);
  EXPECT_EQ(lease_action(asleep, kLeaseStart + 1000h), std::nullopt);
  EXPECT_EQ(lease_action(moved_to(asleep, State::running, kLeaseStart + 1h), kLeaseStart + 1h + 4min),
            std::nullopt);
  asleep.lease = Lease{.retention = 2h, .ends_at = kLeaseStart};
  EXPECT_EQ(lease_action(asleep, kLeaseStart + 119min), std::nullopt);
  EXPECT_EQ(lease_action(asleep, kLeaseStart + 2h), IdleAction::remove);
}

TEST(Lease, IsRenewedWhicheverWayAPausedSandboxComesToRun) {
  const SandboxRecord paused{
      .lease = Lease{.length = 1h, .ends_at = kLeaseStart}, .state = State::paused, .machine_id = "machine"};
  for (const State through : {State::resuming, State::restoring, State::suspending}) {
    SandboxRecord record = moved_to(paused, through, kLeaseStart + 5h);
    record.state = State::running;
    EXPECT_EQ(lease_action(record, kLeaseStart + 5h + 59min), std::nullopt);
    EXPECT_EQ(lease_action(record, kLeaseStart + 6h), IdleAction::remove);
  }
}

TEST(Lease, KeepsAFailedSandboxThatWasToPauseUntilItsRetentionEnds) {
  const SandboxRecord failed{
      .lease = Lease{.action = IdleAction::suspend, .retention = 2h, .ends_at = kLeaseStart},
      .state = State::failed};
  EXPECT_EQ(lease_action(failed, kLeaseStart + 1h), std::nullopt);
  EXPECT_EQ(lease_action(failed, kLeaseStart + 2h), IdleAction::remove);
}

TEST(Lease, RunsOnWhenTheGuestPowersOff) {
  const SandboxRecord restoring{.lease = Lease{.length = 1h, .ends_at = kLeaseStart + 1h},
                                .state = State::restoring,
                                .end_reason = EndReason::powered_off};
  const SandboxRecord off = moved_to(restoring, State::stopped, kLeaseStart);
  EXPECT_EQ(lease_action(off, kLeaseStart + 59min), std::nullopt);
  EXPECT_EQ(lease_action(off, kLeaseStart + 1h), IdleAction::remove);
}

TEST(ShortId, GoesBothWaysAndLeavesOtherTextAlone) {
  const std::string id = "sbx_01900000-0000-7000-8000-0123456789ab";
  EXPECT_EQ(short_id(id), "019000000000700080000123456789ab");
  EXPECT_EQ(full_id(short_id(id)), id);
  EXPECT_EQ(full_id(id), id);
  EXPECT_EQ(full_id(std::string(kShortIdBytes, 'z')), std::string(kShortIdBytes, 'z'));
}

}  // namespace
}  // namespace space::node
