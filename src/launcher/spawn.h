// Starting a jail's first process, and hearing from it if that goes wrong.
#pragma once

#include <functional>

#include "launcher/cgroups.h"

namespace space::launcher {

// Runs `child` in the cgroup, as the first process of a PID namespace. It is given a descriptor, and returns
// only on failure. This returns once that descriptor has been closed, or with the failure.
Status start_reporting(const Cgroups& cgroups, const std::string& cgroup,
                       const std::function<Status(int report)>& child);
[[noreturn]] void report_and_exit(int report, const Error& error);

// Numbers them from 0. No other descriptor passes an exec.
Status arrange_descriptors(const std::vector<int>& descriptors);

}  // namespace space::launcher
