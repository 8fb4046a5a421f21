#pragma once

#include "base/limits.h"

namespace space::limits {

// Room for the largest file that can be written, in base64.
inline constexpr size_t kMcpMessageBytes = 24 * kMiB;
inline constexpr size_t kMcpCallsAtOnce = 64;
// Of a file, or of each stream of a command. It all goes into a model's context.
inline constexpr size_t kMcpTextBytes = 32 * kKiB;

}  // namespace space::limits
