// What one listener takes from its clients. docs/limits.md is the same table for users.
#pragma once

#include "base/limits.h"

namespace space::http {

struct ServerLimits {
  size_t connections = limits::kConnectionsPerListener;
  size_t body_bytes = 256 * kMiB;    // Of the bodies that are read whole, together.
  size_t parsed_bytes = 512 * kMiB;  // Of what is made from them.
  Duration memory_wait_time = 60s;
  // A body may fall this far behind the least rate.
  Duration body_lag_time = limits::kBodyStallTime;
  size_t body_bytes_per_second = kKiB;
};

}  // namespace space::http
