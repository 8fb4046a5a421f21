// The parts of `space doctor` that look beyond what this host has now.
#pragma once

#include "cli/command.h"
#include "runtime/runtime.h"

namespace space::cli {

// Which upgrades of this host would leave saved memory unable to run.
struct Upgrades {
  std::optional<runtime::Fingerprint> last_served;  // With which the server last ran on this data folder.
  runtime::Fingerprint installed;                   // With which it would start now.
  std::vector<std::string> kernels;                 // The releases in /boot.
  std::optional<std::string> qemu_candidate;        // The version that apt would install.

  // Fills in the last two.
  void look_at_host();
};

// A sentence for each.
std::vector<std::string> warnings_of(const Upgrades& upgrades);

// Whether KVM may take the host's lock on all cgroups for each new VM, and so wait for an RCU grace period.
// The last two are the texts of /proc/mounts and of the kvm module's parameter.
bool kvm_waits_for_cgroups(const std::string& kernel, std::string_view mounts,
                           std::string_view nx_huge_pages);

// `space doctor --isolation` has a root guest of the running server try for a file and for listeners that
// this command has set up itself. It aims at nothing else.
// Gives the exit code.
Result<int> check_isolation(const Arguments& arguments);

}  // namespace space::cli
