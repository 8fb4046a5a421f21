// The addresses that a guest is given for names. They lead nowhere, and tell the gateway which name is meant.
#pragma once

#include "gateway/policy/address.h"

namespace space::gateway {

bool is_synthetic(const IpAddress& address);
// A hash of the name, so that it is the same on every node. Later attempts are for when two names collide.
IpAddress synthetic_address(const HostName& name, uint32_t attempt = 0);

}  // namespace space::gateway
