// The signals that stop a server: SIGTERM and SIGINT, and SIGPWR for a host that is going down.
#pragma once

#include <optional>

#include "base/fd.h"

namespace space::server {

// Call before any thread starts.
Result<Fd> catch_stop_signals();
// Gives the signal's number, or nothing if `other` became readable first.
std::optional<int> await_stop_signal(int signals, int other);

}  // namespace space::server
