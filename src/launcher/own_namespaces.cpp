#include "launcher/own_namespaces.h"

#include <grp.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>

#include "launcher/network.h"
#include "launcher/process.h"

namespace space::launcher {

Status mount_processes(const fs::path& root) {
  return check(::mount("proc", (root / "proc").c_str(), "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr),
               "mount /proc");
}

Result<pid_t> fork_into_own_namespaces(User user) {
  auto [waiting, go] = TRY(make_pipe());
  const pid_t child =
      TRY(context(clone_process({.flags = CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET}),
                  "gVisor needs user namespaces (see the sysctl user.max_user_namespaces)"));
  if (child == 0) {
    go.reset();
    if (read_all(waiting.get(), 1).value_or("").empty()) ::_exit(1);
    return 0;
  }
  const fs::path folder = concat("/proc/", child);
  TRY(write_file(folder / "uid_map", concat("0 ", user.uid, " 1")));
  TRY(write_file(folder / "gid_map", concat("0 ", user.gid, " 1")));
  TRY(make_sealed_network_around(TRY(open_file(folder / "ns/net", O_RDONLY))));
  TRY(write_all(go.get(), "!"));
  return child;
}

Status become_root_of_own_namespaces() {
  TRY(check(::setgroups(0, nullptr), "set groups"));
  TRY(check(::setresgid(0, 0, 0), "become the jail's group"));
  TRY(check(::setresuid(0, 0, 0), "become the jail's user"));
  TRY(mount_processes("/"));
  return check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "forbid new privileges");
}

}  // namespace space::launcher
