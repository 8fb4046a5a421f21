// The shim is to gVisor what a VMM is to a guest's kernel. It is the first process of the jail, starts runsc,
// carries the agent's streams, and answers the server. It needs no server, and the guest ends with it.
#pragma once

#include "base/result.h"

namespace space::shim {

// Returns only on failure.
Status run_shim();

}  // namespace space::shim
