// The limits of E2B's routes. docs/limits.md is the same table for users.
#pragma once

#include "base/limits.h"

namespace space::limits {

inline constexpr size_t kRpcMessageBytes = 32 * kMiB;
inline constexpr size_t kUploadParts = 10000;
inline constexpr Duration kUploadLinkTime = 1h;
inline constexpr size_t kBuildStatusLines = 50000;  // In one reply.

}  // namespace space::limits
