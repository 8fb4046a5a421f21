// Where saved memory can be restored.
#include <algorithm>
#include <array>

#include "runtime/runtime.h"

namespace space::runtime {
namespace {

// Linux makes these flags up to describe itself, and its updates add and drop them. No guest sees them.
constexpr auto kFlagsOfTheKernel = std::to_array<std::string_view>(
    {"cpuid", "cpuid_fault", "ibpb_exit_to_user", "invpcid_single", "kaiser", "nopl", "pti", "rep_good",
     "retpoline", "retpoline_amd", "rsb_ctxsw", "split_lock_detect", "tsc_known_freq", "user_shstk"});

// "6.8" of "6.8.0-110-generic".
std::string_view series_of(std::string_view version) {
  return version.substr(0, version.find_first_not_of("0123456789", version.find('.') + 1));
}

std::string_view model_of(std::string_view cpu) {
  return cpu.substr(0, cpu.rfind('-'));
}

template <typename... Parts>
Failure saved_elsewhere(const Parts&... where) {
  return fail(Code::failed_precondition, "its memory was saved ", where...);
}

Status check_processor(const Fingerprint& saved, const Fingerprint& here) {
  if (saved.cpu == here.cpu) return {};
  if (model_of(saved.cpu) != model_of(here.cpu)) {
    return saved_elsewhere("on a processor of the model ", model_of(saved.cpu), ", and this host's is ",
                           model_of(here.cpu));
  }
  if (saved.cpu_flags.empty()) return saved_elsewhere("on a processor with other features than this host's");
  const auto offered = split(here.cpu_flags, ' ');
  std::vector<std::string> gone;
  for (const std::string_view flag : split(saved.cpu_flags, ' ')) {
    if (std::ranges::count(offered, flag) == 0 && std::ranges::count(kFlagsOfTheKernel, flag) == 0)
      gone.emplace_back(flag);
  }
  if (gone.empty()) return {};
  return saved_elsewhere("on a processor with features that this host's lacks: ", join(gone, ", "));
}

}  // namespace

Status check_restorable(const Fingerprint& saved, const Fingerprint& here) {
  if (saved.runtime != here.runtime)
    return saved_elsewhere("by the runtime ", saved.runtime, ", and this host uses ", here.runtime);
  if (saved.runtime == "gvisor") {
    if (saved.vmm_version != here.vmm_version &&
        std::ranges::count(here.kept_versions, saved.vmm_version) == 0)
      return saved_elsewhere("by gVisor ", saved.vmm_version, ", which this host lacks");
    // Its guests see nothing of the host's kernel.
    return check_processor(saved, here);
  }
  if (series_of(saved.vmm_version) != series_of(here.vmm_version)) {
    return saved_elsewhere("by ", saved.runtime == "firecracker" ? "Firecracker " : "QEMU ",
                           saved.vmm_version, ", and this host has ", here.vmm_version);
  }
  // An emulated guest sees nothing of the host.
  if (saved.runtime == "emulated") return {};
  if (series_of(saved.host_kernel) != series_of(here.host_kernel))
    return saved_elsewhere("under Linux ", saved.host_kernel, ", and this host runs ", here.host_kernel);
  return check_processor(saved, here);
}

}  // namespace space::runtime
