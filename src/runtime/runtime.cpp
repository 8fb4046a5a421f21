#include "runtime/runtime.h"

#include "runtime/firecracker/driver.h"
#include "runtime/gvisor/driver.h"
#include "runtime/gvisor/versions.h"
#include "runtime/qemu/driver.h"

namespace space::runtime {
namespace {

// All that does not depend on the program.
Status check_host(std::string_view name) {
  if (name == "emulated" || name == "gvisor") return {};
  if (name == "firecracker" || name == "qemu-kvm") return check_kvm();
  return fail(Code::invalid, "'", name, "' is not a runtime: use one of ", join(runtime_names(), ", "));
}

}  // namespace

std::vector<std::string> runtime_names() {
  return {"firecracker", "qemu-kvm", "gvisor", "emulated"};
}

Isolation isolation_of(std::string_view name) {
  if (name == "gvisor") return Isolation::user_kernel;
  return name == "emulated" ? Isolation::emulated : Isolation::hardware;
}

Status check_runtime(std::string_view name, const launcher::Options& programs) {
  TRY(check_host(name));
  if (name == "gvisor") return gvisor::check_installed(programs.gvisor);
  TRY(name == "firecracker" ? firecracker::check_program(programs.firecracker)
                            : qemu::check_program(programs.qemu));
  return {};
}

Result<std::unique_ptr<Runtime>> make_runtime(std::string_view name, const RuntimeOptions& options,
                                              launcher::Launcher& launcher) {
  TRY(check_host(name));
  if (name == "firecracker") return firecracker::make_runtime(options, launcher);
  if (name == "gvisor") return gvisor::make_runtime(options, launcher);
  return qemu::make_runtime(isolation_of(name), options, launcher);
}

}  // namespace space::runtime
