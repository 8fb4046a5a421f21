// The guest's two network links, and connections to the workload's ports.
#pragma once

#include "base/socket.h"

namespace space::guest {

// Gives the agent's listener, which alone lives in a namespace that the workload's settings do not reach.
Result<Listener> set_up_links();

// Makes the host's end of eth0 the guest's resolver.
void name_resolver();

// Wherever the workload may have bound it: either loopback, or eth0.
Result<Socket> connect_port(uint16_t port, bool reaches_loopback);

}  // namespace space::guest
