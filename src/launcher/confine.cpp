#include "launcher/confine.h"

#include <grp.h>
#include <linux/capability.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>

namespace space::launcher {
namespace {

Status lower_limit(__rlimit_resource resource, uint64_t most) {
  rlimit limit{};
  TRY(check(::getrlimit(resource, &limit), "read a resource limit"));
  limit.rlim_cur = limit.rlim_max = std::min<rlim_t>(limit.rlim_max, most);
  return check(::setrlimit(resource, &limit), "set a resource limit");
}

}  // namespace

Status leave_host_namespaces() {
  constexpr std::string_view kName = "jail";
  TRY(check(::setsid(), "start a session"));
  TRY(check(::unshare(CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP), "make namespaces"));
  return check(::sethostname(kName.data(), kName.size()), "set the host name");
}

Status enter_root(const fs::path& root) {
  TRY(check(::chdir(root.c_str()), "enter ", root));
  TRY(check(::syscall(SYS_pivot_root, ".", "."), "change the root"));
  TRY(check(::umount2(".", MNT_DETACH), "detach the old root"));
  return check(::chdir("/"), "enter the new root");
}

Status limit_resources(uint64_t open_files, uint64_t file_bytes) {
  TRY(lower_limit(RLIMIT_NOFILE, open_files));
  TRY(lower_limit(RLIMIT_FSIZE, file_bytes));
  return lower_limit(RLIMIT_CORE, 0);
}

Status become(User user, const std::vector<gid_t>& groups) {
  for (unsigned long capability = 0; ::prctl(PR_CAPBSET_READ, capability) >= 0; ++capability) {
    TRY(check(::prctl(PR_CAPBSET_DROP, capability), "drop a capability"));
  }
  TRY(check(::setgroups(groups.size(), groups.data()), "set groups"));
  TRY(check(::setresgid(user.gid, user.gid, user.gid), "become group ", user.gid));
  TRY(check(::setresuid(user.uid, user.uid, user.uid), "become user ", user.uid));
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
  TRY(check(::syscall(SYS_capset, &header, none.data()), "clear capabilities"));
  return check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "forbid new privileges");
}

}  // namespace space::launcher
