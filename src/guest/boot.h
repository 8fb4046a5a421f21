#pragma once

#include "base/result.h"

namespace space::guest {

// From the initramfs to a usable system: drivers, the root disk, and the kernel's own file systems.
// Under gVisor, runsc has done most of that.
Status boot(size_t gvisor_processors);

}  // namespace space::guest
