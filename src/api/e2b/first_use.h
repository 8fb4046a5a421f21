#pragma once

#include "api/e2b/routes.h"

namespace space::api::e2b {

// The interpreter's template takes longer to make than an SDK waits for a create. This has it made, and if
// that is not over in time, fails with how far it has come: a client that gave up would learn nothing, and
// leave a sandbox behind. For any other create it does nothing.
Status await_interpreter(const Call& call, const sandboxes::CreateRequest& request);

}  // namespace space::api::e2b
