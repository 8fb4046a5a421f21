// A snapshot's memory is a reflink, which shares no page cache, and Firecracker waits for the disk at each
// first touch of it. So a snapshot lists the pages that its guest used, and a restore asks for them at once.
// The list is only a hint: earlier snapshots have none, and a wrong one costs nothing but reads.
#pragma once

#include "runtime/memory_image.h"

namespace space::runtime::firecracker {

inline constexpr uint64_t kMostWorkingSetBytes = uint64_t{64} << 20;

// Of too many it keeps the shortest runs, since the kernel's own reading ahead serves long ones well.
Status save_working_set(const SnapshotFiles& snapshot, std::vector<Range> used);
// Empty if it is missing or damaged.
std::vector<Range> read_working_set(const SnapshotFiles& snapshot);
// Does not wait for the reads.
void prefetch_working_set(const SnapshotFiles& snapshot);

}  // namespace space::runtime::firecracker
