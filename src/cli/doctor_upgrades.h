// Which upgrades of this host would leave saved memory unable to run.
#pragma once

#include "runtime/runtime.h"

namespace space::cli {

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

}  // namespace space::cli
