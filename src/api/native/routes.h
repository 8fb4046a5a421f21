// The native API. api/openapi.json describes exactly these routes.
#pragma once

#include "api/native/call.h"

namespace space::api::native {

Routes control_plane_routes();
Routes data_plane_routes();
// From a subprotocol or the Authorization header. Empty if it is left for the first frame.
std::string_view attach_token(const http::Request& request);

// The path of a route under one sandbox, such as under_sandbox(":pause").
inline std::string under_sandbox(std::string_view rest) {
  return concat("/v1/sandboxes/{sandbox_id}", rest);
}

// Each is in the file of its name.
void add_console_routes(Routes& routes);
void add_file_routes(Routes& routes);
void add_network_routes(Routes& routes);
void add_operation_routes(Routes& routes);
void add_port_routes(Routes& routes);
void add_process_routes(Routes& routes);
void add_sandbox_routes(Routes& routes);
void add_session_routes(Routes& routes);
void add_snapshot_routes(Routes& routes);
void add_template_routes(Routes& routes);
void add_usage_routes(Routes& routes);

}  // namespace space::api::native
