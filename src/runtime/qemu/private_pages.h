#pragma once

#include <vector>

#include "runtime/memory_image.h"

namespace space::runtime::qemu {

// The pages that a process has written in its private mapping at `base`, as offsets from there. Every other
// page still reads as the mapped file does, or as zeros if there is none.
Result<std::vector<Range>> private_pages(int pagemap, uint64_t base, uint64_t size);

}  // namespace space::runtime::qemu
