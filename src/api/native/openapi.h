#pragma once

#include "base/json.h"

namespace space::api::native {

// api/openapi.json.
const json::object& openapi();
// The same, cut down to the 14 operations that SPACE promises and what they refer to.
const json::object& supported_openapi();

}  // namespace space::api::native
