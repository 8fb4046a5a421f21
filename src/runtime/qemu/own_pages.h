// Lets a VM map another snapshot's memory: QEMU loads the pages that differ as part of its devices' state.
#pragma once

#include "runtime/runtime.h"

namespace space::runtime::qemu {

// Writes the snapshot's devices to `into`, with those pages of its memory ahead of them.
Status write_devices_with_pages(const SnapshotFiles& snapshot, const std::vector<uint64_t>& pages,
                                const fs::path& into);

// The pages in which a memory file differs from `theirs`, by their blocks. Empty if too little is shared.
Result<std::optional<SharedMemory>> compare_memory(const fs::path& ours, const fs::path& theirs);

}  // namespace space::runtime::qemu
