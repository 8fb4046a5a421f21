// E2B's control API. Its routes are of the same kind as the native ones, and differ in how errors are worded.
#pragma once

#include "api/native/call.h"

namespace space::api::e2b {

using native::Call;
using native::Routes;

// These need an API key.
Routes control_plane_routes();
// These have no principal: they are public, or their URL is their authority.
Routes keyless_routes();

// Each is in the file of its name.
void add_create_routes(Routes& routes);
void add_report_routes(Routes& routes);
void add_sandbox_routes(Routes& routes);
void add_secret_routes(Routes& routes);
void add_snapshot_routes(Routes& routes);
void add_template_build_routes(Routes& routes);
void add_template_routes(Routes& routes);
void add_template_upload_route(Routes& routes);  // With the builds' routes.

}  // namespace space::api::e2b
