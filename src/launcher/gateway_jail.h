// The first steps of a gateway's process, which the launcher starts as root under this name.
#pragma once

#include "base/fd.h"

namespace space::launcher {

inline constexpr const char* kGatewayProgramName = "space-gateway";

struct GatewayDescriptors {
  Fd udp;
  Fd tcp;
  Fd server;
};

// The only descriptor on which a gateway may name a peer, and which it cannot close.
inline constexpr int kGatewayDatagramDescriptor = 3;

// Leaves the caller with a user of its own, an empty root, no network and a seccomp filter. On failure it
// tells the launcher why, and exits.
GatewayDescriptors enter_gateway_jail();

}  // namespace space::launcher
