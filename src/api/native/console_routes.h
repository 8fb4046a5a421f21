#pragma once

#include "api/native/call.h"

namespace space::api::native {

void add_console_routes(Routes& routes);

}  // namespace space::api::native
