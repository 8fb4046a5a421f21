// The operator's routes. They speak the native API's conventions.
#pragma once

#include "api/native/call.h"

namespace space::api::admin {

// Adds a route under /admin/api/v1 that only an operator's key may call.
void add_route(native::Routes& routes, std::string_view method, std::string_view path,
               native::Endpoint endpoint);

void add_routes(native::Routes& routes);

// Each is in the file of its name.
void add_node_routes(native::Routes& routes);
void add_tenant_routes(native::Routes& routes);
void add_warm_pool_routes(native::Routes& routes);

}  // namespace space::api::admin
