// Picks the guest's pages out of QEMU's migration stream. The sender may be the guest, so all is bounded.
#pragma once

#include <functional>

#include "base/stream.h"

namespace space::runtime::qemu {

// The page lies within the memory. It is empty if it is all zeros.
using PageSink = std::function<Status(uint64_t offset, std::string_view page)>;

// Reads to the stream's end. Fails unless it had the last section of a memory of this size.
Status read_migration(Stream& stream, uint64_t memory_bytes, Deadline deadline, const PageSink& sink);

}  // namespace space::runtime::qemu
