// Puts the pages that gVisor has packed back at their offsets, so that snapshots share what did not change.
#pragma once

#include "runtime/memory_image.h"

namespace space::runtime::gvisor {

// From a shim's file of Spans. They are whole pages, in order, below `limit`, and of at most
// `most_bytes` in all. There is at least one.
Result<std::vector<Range>> read_spans(const Fd& file, uint64_t limit, uint64_t most_bytes);

// Afterwards the image has these pages, and zeros elsewhere.
Status lay_out_pages(const Fd& packed, const std::vector<Range>& spans, MemoryImage& image);

}  // namespace space::runtime::gvisor
