// Which kernel the agent runs on.
#pragma once

namespace space::guest {

// Set once, before any thread starts. gVisor has the host's clock and entropy, and no block device.
inline bool is_on_gvisor = false;

}  // namespace space::guest
