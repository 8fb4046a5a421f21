// What E2B's clients send to a sandbox: requests for its agent, which they know as envd, and for its own
// ports. No API key is taken here, and the agent's requests are answered by the server, never by the guest's
// pages.
#pragma once

#include "api/e2b/address.h"
#include "api/site.h"
#include "http/server.h"

namespace space::api::e2b {

bool is_sandbox_traffic(const sandboxes::Ingress& ingress, const http::Request& request);
// False, with nothing read or sent, if the request is no such traffic.
bool serve_sandbox_traffic(const Site& site, http::Exchange& exchange);

}  // namespace space::api::e2b
