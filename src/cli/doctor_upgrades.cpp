#include "cli/doctor_upgrades.h"

#include <algorithm>
#include <cstring>

#include "base/subprocess.h"
#include "runtime/host.h"

namespace space::cli {

void Upgrades::look_at_host() {
  constexpr std::string_view kKernelPrefix = "vmlinuz-";
  for (const std::string& name : list_folder("/boot").value_or(std::vector<std::string>())) {
    if (name.starts_with(kKernelPrefix)) kernels.push_back(name.substr(kKernelPrefix.size()));
  }
  if (installed.runtime == "firecracker") return;
  // A host without apt, or without its lists, has no candidate.
  std::ignore = run_program({"apt-cache", "show", "--no-generate", "--no-all-versions", "qemu-system-x86"},
                            [&](std::string_view line) {
                              if (!line.starts_with("Version: ")) return;
                              // As in "Version: 1:10.0.2+ds-2".
                              const auto version =
                                  runtime::Version::find_in(line.substr(line.rfind(':') + 1));
                              if (version) qemu_candidate = version->to_string();
                            });
}

std::vector<std::string> warnings_of(const Upgrades& upgrades) {
  const runtime::Fingerprint& installed = upgrades.installed;
  std::vector<std::string> warnings;
  const auto compare = [&](const runtime::Fingerprint& before, const runtime::Fingerprint& later,
                           std::string_view event, std::string_view remedy) {
    if (const Status kept = runtime::check_restorable(before, later); !kept) {
      warnings.push_back(concat("after ", event,
                                ", a suspended sandbox or a checkpoint would boot from its disk (",
                                kept.error().message, "). To keep memory, ", remedy));
    }
  };
  if (upgrades.last_served)
    compare(*upgrades.last_served, installed, "the server's next start", "put back what it last ran with");
  const auto is_older = [](const std::string& one, const std::string& other) {
    return ::strverscmp(one.c_str(), other.c_str()) < 0;
  };
  if (const auto newest = std::ranges::max_element(upgrades.kernels, is_older);
      newest != upgrades.kernels.end() && is_older(installed.host_kernel, *newest)) {
    runtime::Fingerprint rebooted = installed;
    rebooted.host_kernel = *newest;
    compare(installed, rebooted, "a reboot", "boot a kernel of the present series");
  }
  if (upgrades.qemu_candidate && is_older(installed.vmm_version, *upgrades.qemu_candidate)) {
    runtime::Fingerprint upgraded = installed;
    upgraded.vmm_version = *upgrades.qemu_candidate;
    compare(installed, upgraded, "apt's next upgrade", "run 'sudo apt-mark hold qemu-system-x86'");
  }
  return warnings;
}

}  // namespace space::cli
