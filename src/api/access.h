// Which role may call which route.
#pragma once

#include "control/gate.h"

namespace space::api {

// What a route of the control plane does, by its method and pattern. A route that nobody has thought of here
// needs a member's key, unless it is a GET of the native API; so no such GET may give out a token.
control::Access access_of(std::string_view method, std::string_view pattern);

// Whether a request to it belongs in the audit log.
bool changes_something(std::string_view method, control::Access access);

}  // namespace space::api
