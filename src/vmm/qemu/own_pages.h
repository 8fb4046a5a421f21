// Lets a VM map another snapshot's memory: QEMU loads the pages that differ as part of its devices' state.
#pragma once

#include "vmm/vmm.h"

namespace space::vmm::qemu {

// Writes the snapshot's devices to `into`, with those pages of its memory ahead of them.
Status write_devices_with_pages(const SnapshotFiles& snapshot, const std::vector<uint64_t>& pages,
                                const fs::path& into);

}  // namespace space::vmm::qemu
