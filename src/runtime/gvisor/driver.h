// gVisor: a kernel in user space, for hosts without KVM. The shim in its jail does the work (src/shim).
#pragma once

#include "runtime/runtime.h"

namespace space::runtime::gvisor {

Result<std::unique_ptr<Runtime>> make_runtime(const RuntimeOptions& options, launcher::Launcher& launcher);

}  // namespace space::runtime::gvisor
