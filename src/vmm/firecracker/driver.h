// Firecracker, the runtime for production.
#pragma once

#include "vmm/host.h"
#include "vmm/vmm.h"

namespace space::vmm::firecracker {

// Fails unless `program` is a Firecracker that this driver supports.
Result<Version> check_program(const fs::path& program);

Result<std::unique_ptr<Runtime>> make_runtime(const RuntimeOptions& options, launcher::Launcher& launcher);

}  // namespace space::vmm::firecracker
