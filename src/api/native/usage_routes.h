#pragma once

#include "api/native/call.h"

namespace space::api::native {

// A tenant's quota and usage, for the time that the query's `since` and `until` give.
Result<json::object> usage_view(const Call& call, const std::string& tenant);

}  // namespace space::api::native
