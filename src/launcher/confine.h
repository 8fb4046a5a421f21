// The steps that confine a process, in the order that they are taken. Each acts on the caller, which has one
// thread. Cgroups::fork_into comes before them all, and SyscallFilter::install after.
#pragma once

#include <vector>

#include "base/files.h"

namespace space::launcher {

struct User {
  uid_t uid = 0;
  gid_t gid = 0;
};

// A range that neither distributions nor container managers hand out.
inline constexpr uid_t kFirstJailUid = 0x70000000;
// May open /dev/kvm in a jail.
inline constexpr gid_t kKvmGroup = kFirstJailUid;

// The user of the PID namespace whose first process is `outer_pid`. That number is taken for just as long as
// anything lives in the namespace, so no two jails share a user, whichever servers made them.
inline User jail_user(pid_t outer_pid) {
  return {.uid = kFirstJailUid + outer_pid, .gid = kFirstJailUid + outer_pid};
}

// New mount, IPC, UTS and cgroup namespaces, and a session of its own.
Status leave_host_namespaces();
// Makes the mount at `root` all that there is.
Status enter_root(const fs::path& root);
Status limit_resources(uint64_t open_files, uint64_t file_bytes);
// Privilege ends here: no capability is left, and none can be gained.
Status become(User user, const std::vector<gid_t>& groups = {});

}  // namespace space::launcher
