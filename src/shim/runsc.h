// Starting gVisor's kernel, by way of runsc.
#pragma once

#include "base/packet.h"
#include "shim/messages.h"

namespace space::shim {

inline constexpr std::string_view kContainerName = "box";
inline constexpr std::string_view kSentrySocket = "/scratch/runsc-box.sock";

struct GuestStart {
  Shape shape;
  Descriptors files;  // As Deed::boot or Deed::restore lists them.
  int link = -1;      // The guest's end.
  int reports = -1;   // A pipe for the system calls that gVisor lacks.
};

// Gives the kernel's pid, once the guest runs. It is the caller's child.
Result<pid_t> start_guest(const GuestStart& start);

// runsc sizes the kernel by its cgroup, which is out of its sight and larger than the guest. And it makes a
// store for the guest's writes only beside a file server, which this guest does not need. So it is made to
// start the kernel through this program, under this name, and this adds the true size and the store.
inline constexpr std::string_view kSentryProgramName = "runsc-sandbox";
Status exec_sentry(std::vector<std::string> arguments);

}  // namespace space::shim
