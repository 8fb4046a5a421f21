// QEMU's microvm machine, on KVM or emulated.
#pragma once

#include "runtime/host.h"
#include "runtime/runtime.h"

namespace space::runtime::qemu {

// Fails unless `program` is a QEMU that can map memory from a read-only file.
Result<Version> check_program(const fs::path& program);

Result<std::unique_ptr<Runtime>> make_runtime(Isolation isolation, const RuntimeOptions& options,
                                              launcher::Launcher& launcher);

}  // namespace space::runtime::qemu
