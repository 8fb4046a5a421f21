// The limits of tenants and their records. docs/limits.md has them too.
#pragma once

#include "base/limits.h"

namespace space::limits {

inline constexpr size_t kTenantNameBytes = 63;
inline constexpr size_t kAuditTextBytes = kKiB;
inline constexpr Duration kAuditTime = 90 * 24h;
inline constexpr Duration kUsageTime = 400 * 24h;

}  // namespace space::limits
