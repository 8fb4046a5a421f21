#pragma once

#include "base/result.h"

namespace space::guest {

// From the initramfs to a usable system: drivers, the root disk, and the kernel's own file systems.
Status boot();

}  // namespace space::guest
