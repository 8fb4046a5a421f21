// QEMU's command lines. A snapshot restores only into the devices that it was taken of.
#pragma once

#include <string>
#include <vector>

#include "runtime/runtime.h"

namespace space::runtime::qemu {

struct Hardware {
  Isolation isolation = Isolation::emulated;
  Size size;
  RateLimits rate_limits;
};

// An emulated guest has no timer to measure its time stamp counter against, so it is told `tsc_khz`.
std::vector<std::string> boot_arguments(const Hardware& hardware, uint64_t tsc_khz);
std::vector<std::string> restore_arguments(const Hardware& hardware);
// QEMU then waits, before it builds the machine, to be given its memory and devices over the monitor.
std::vector<std::string> spare_arguments(const Hardware& hardware);

}  // namespace space::runtime::qemu
