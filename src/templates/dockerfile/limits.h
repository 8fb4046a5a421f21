// The limits of Dockerfiles. docs/limits.md is the same table for users.
#pragma once

#include "base/limits.h"

namespace space::limits {

inline constexpr size_t kDockerfileBytes = 1 * kMiB;  // A .dockerignore too.
inline constexpr size_t kDockerfileStages = 100;
// What the variables of one word may add up to: Linux passes no longer argument or variable to a program.
inline constexpr size_t kExpandedWordBytes = 128 * kKiB;
inline constexpr size_t kExpandedDockerfileBytes = 4 * kMiB;
inline constexpr size_t kExpansionDepth = 32;
inline constexpr size_t kExpansionPatternBytes = 256;

}  // namespace space::limits
