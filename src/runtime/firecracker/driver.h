// Firecracker, the runtime for production.
#pragma once

#include "runtime/host.h"
#include "runtime/runtime.h"

namespace space::runtime::firecracker {

// Fails unless `program` is a Firecracker that this driver supports.
Result<Version> check_program(const fs::path& program);

Result<std::unique_ptr<Runtime>> make_runtime(const RuntimeOptions& options, launcher::Launcher& launcher);

}  // namespace space::runtime::firecracker
