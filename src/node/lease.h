// How a sandbox's Lease (lifecycle.h) follows its state.
#pragma once

#include "node/records.h"

namespace space::node {

// Starts the lease of a sandbox that comes up, and ends that of one that falls asleep.
void follow_with_lease(const SandboxRecord& before, SandboxRecord& after);
// What its lease has made due.
std::optional<IdleAction> lease_action(const SandboxRecord& record, Timestamp at);

}  // namespace space::node
