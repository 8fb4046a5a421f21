// Which kernel the agent runs on.
#pragma once

#include <sys/stat.h>

namespace space::guest {

// Set once, before any thread starts. gVisor has the host's clock and entropy, and no block device.
inline bool is_on_gvisor = false;

// gVisor's root is an overlay, whose files name the device of their layer.
inline bool is_other_mount(const struct stat& status, dev_t device) {
  return status.st_dev != device && (!is_on_gvisor || S_ISDIR(status.st_mode));
}

}  // namespace space::guest
