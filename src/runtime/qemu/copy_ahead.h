// Copies a running guest's memory by a live migration that leads nowhere but into its memory image. QEMU
// sends again what the guest writes meanwhile, and freezes it only for the last few pages.
#pragma once

#include "runtime/memory_image.h"
#include "runtime/qemu/monitor.h"

namespace space::runtime::qemu {

// A migration reads all of the memory, so it pays only where the guest has written a good part of it.
bool is_worth_copying_ahead(const std::vector<Range>& written, uint64_t memory_bytes);

// On success the guest is frozen, and all of its memory has been offered. After a failure it may be frozen
// too.
Status copy_ahead(Monitor& monitor, MemoryImage& memory);

}  // namespace space::runtime::qemu
