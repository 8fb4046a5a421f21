// The quickest and smallest way from a snapshot's files to a running VM.
#pragma once

#include "node/services.h"

namespace space::node {

enum class Restoring : uint8_t {
  new_sandbox,   // Others may come from the same snapshot, and then share its pages.
  same_sandbox,  // None will, so it shares what it still has in common with its template.
};

// Uses a spare slot if there is one. `files` are the snapshot's.
Result<MachinePtr> restore_machine(const Services& services, const SnapshotRecord& snapshot,
                                   const vmm::SnapshotFiles& files, const Capacity::Reservation& reservation,
                                   Restoring restoring);

}  // namespace space::node
