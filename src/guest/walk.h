#pragma once

#include "guest/file_ops.h"

namespace space::guest {

// Sends the entries of protocol::WalkFiles. A root that does not exist has none.
Status walk_files(const protocol::WalkFiles& request, const Sink& sink);

}  // namespace space::guest
