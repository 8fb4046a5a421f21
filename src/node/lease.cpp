#include "node/lease.h"

namespace space::node {
namespace {

// Whatever woke it has to get its work done, however short the first lease was.
constexpr Duration kShortestLeaseOnWaking = 5min;

bool sleeps(State state) {
  return state == State::paused || state == State::suspended || state == State::stopped;
}

// Its lease runs on, since nobody put it to sleep.
bool has_died(const SandboxRecord& record) {
  return record.state == State::failed ||
         (record.state == State::stopped && record.end_reason == EndReason::powered_off);
}

}  // namespace

void follow_with_lease(const SandboxRecord& before, SandboxRecord& after) {
  if (!after.lease || after.state == before.state || has_died(after)) return;
  // To be moved is not to sleep.
  if (before.come_back != ComeBack::no || after.come_back != ComeBack::no) return;
  Lease& lease = *after.lease;
  if (sleeps(after.state)) {
    lease.ends_at = std::min(lease.ends_at, after.updated_at);
  } else if (after.state == State::running && before.state == State::creating) {
    lease.ends_at = after.updated_at + lease.length;
  } else if (sleeps(before.state) || (after.state == State::running && before.machine_id.empty())) {
    // Also as it leaves its sleep, since a rollback, a recovery or a restart may then be what runs it.
    lease.ends_at = after.updated_at + std::max(lease.length, kShortestLeaseOnWaking);
  }
}

std::optional<IdleAction> lease_action(const SandboxRecord& record, Timestamp at) {
  if (!record.lease) return std::nullopt;
  const Lease& lease = *record.lease;
  if (record.state == State::running || (has_died(record) && lease.action == IdleAction::remove))
    return lease.ends_at <= at ? std::optional(lease.action) : std::nullopt;
  if ((sleeps(record.state) || has_died(record)) && lease.retention && lease.ends_at + *lease.retention <= at)
    return IdleAction::remove;
  return std::nullopt;
}

}  // namespace space::node
