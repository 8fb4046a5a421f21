// What a VMM's /proc/PID/pagemap tells about its guest's memory, which it maps privately.
#pragma once

#include <vector>

#include "runtime/memory_image.h"

namespace space::runtime {

// A page that was not written still reads as the mapped file does, or as zeros if there is none.
enum class PageUse : uint8_t { written, read_or_written };

// The pages of `part` that were so used. Offsets count from the address `base`.
Result<std::vector<Range>> used_pages(int pagemap, uint64_t base, Range part, PageUse use);

}  // namespace space::runtime
