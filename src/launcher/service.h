#pragma once

#include "launcher/machines.h"

namespace space::launcher {

// The launcher's whole life: answers `requests` until the server closes it, then exits.
//
// It has one thread, and forks a worker for each request that may be slow. So workers can fork and change
// namespaces freely, and no machine's descriptors can leak into another's jail.
[[noreturn]] void serve(const Jails& machines, int requests, int launcher_lock);

}  // namespace space::launcher
