// A sandbox's only way out. It parses what a hostile guest sends, so it runs as a confined process of its
// own, with no network: the server dials for it (host/broker.h).
#pragma once

#include "base/socket.h"
#include "gateway/jailed/context.h"

namespace space::gateway {

struct GatewaySockets {
  Socket server;
  Fd tcp;  // Listens. A connection's local address is the one that the guest asked for.
  Fd udp;
};

// Serves until the server closes its socket, or there has been nothing to do for `idle_time`.
Status run_gateway(GatewaySockets sockets, Duration idle_time);

// Serves one connection of the guest's to its end.
void serve_connection(Context& context, Socket guest, const IpAddress& address, uint16_t port);

// The whole of a gateway's process.
[[noreturn]] void gateway_main();

}  // namespace space::gateway
