#include "launcher/syscall_filter.h"

#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/testing.h"

namespace space::launcher {
namespace {

// Every argument is bad, so a call that gets through does nothing but fail for another reason.
bool is_refused(const SyscallFilter& filter, long call) {
  const pid_t child = ::fork();
  if (child == 0) {
    const bool is_installed = ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && filter.install();
    const bool refused = is_installed && ::syscall(call, -1L, -1L, -1L, -1L) < 0 && errno == ENOSYS;
    ::syscall(SYS_exit_group, refused ? 0 : 1);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  return status == 0;
}

TEST(DiskReadersFilter, LeavesItOnlyTheDescriptorsThatItHas) {
  const SyscallFilter filter = testing::must(SyscallFilter::for_disk_reader());
  for (const long call : {SYS_open, SYS_openat, SYS_tgkill, SYS_clone3, SYS_socket, SYS_execve, SYS_mprotect})
    EXPECT_TRUE(is_refused(filter, call)) << call;
  EXPECT_FALSE(is_refused(filter, SYS_pread64));
}

}  // namespace
}  // namespace space::launcher
