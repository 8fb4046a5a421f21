// The limits of E2B's routes. docs/limits.md is the same table for users.
#pragma once

#include "base/limits.h"

namespace space::limits {

inline constexpr size_t kRpcMessageBytes = 32 * kMiB;
inline constexpr size_t kUploadParts = 10000;
// For a closed port. The pause grows by kPortPause each time, which makes 1 s and 10.5 s in all.
inline constexpr int kPortTries = 5;
inline constexpr int kPortTriesOnWaking = 15;
inline constexpr Duration kPortPause = 100ms;
inline constexpr Duration kUploadLinkTime = 1h;
inline constexpr size_t kBuildStatusLines = 50000;  // In one reply.

}  // namespace space::limits
