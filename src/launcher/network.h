#pragma once

#include "base/fd.h"

namespace space::launcher {

struct Taps {
  Fd workload;
  Fd agent;
};

// Furnishes the caller's new network namespace with the two taps, which have no owner yet.
//
// Every address but the guest's two is local there. So nothing can be forwarded, a connection that no socket
// takes is refused at once, and TPROXY needs no routing rule.
Result<Taps> make_sealed_network();
// The same for a guest that takes its eth0 from another new network namespace. It has no link for its agent.
Status make_sealed_network_around(const Fd& guests_network);

}  // namespace space::launcher
