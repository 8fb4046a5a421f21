// The web console's files, and the routes that only they use. For all else they call the public API.
//
// A browser's token lives in its storage for this origin and travels in a header. There is no cookie, since
// that would reach every port of the host, the data plane's with its guests' pages among them.
#pragma once

#include "api/site.h"
#include "http/server.h"

namespace space::api::console {

bool is_for_console(const http::RequestHead& request);
Status serve(Site& site, http::Exchange& exchange);

}  // namespace space::api::console
