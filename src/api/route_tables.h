// The control plane's routes, in both dialects. A server serves by them, and a replica chooses a node by
// them.
#pragma once

#include "api/native/call.h"

namespace space::api {

// SPACE's shared hosts serve everything under /api as well.
std::string_view route_path(const http::Request& request);

// A route of E2B's that this server lacks is refused in E2B's words too.
bool is_for_e2b(const http::Request& request);
std::string_view api_key_of(const http::Request& request, bool for_e2b);

native::Routes::Match find_control_route(const http::Request& request, bool for_e2b);

}  // namespace space::api
