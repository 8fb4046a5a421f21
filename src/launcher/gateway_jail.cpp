#include "launcher/gateway_jail.h"

#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>

#include "launcher/confine.h"
#include "launcher/process.h"
#include "launcher/spawn.h"
#include "launcher/syscall_filter.h"

namespace space::launcher {
namespace {

constexpr int kReportDescriptor = kGatewayDatagramDescriptor + 3;
constexpr uint64_t kGatewayOpenFiles = 4096;

Status confine() {
  // Run by hand, this would otherwise take whatever the shell had left open.
  if (::getpid() != 1) return fail(Code::invalid, "only the launcher starts a gateway");
  ::prctl(PR_SET_NAME, kGatewayProgramName);
  const User user = jail_user(TRY(outer_pid()));
  const SyscallFilter filter = TRY(SyscallFilter::for_gateway(kGatewayDatagramDescriptor));
  TRY(leave_host_namespaces());
  TRY(check(::unshare(CLONE_NEWNET), "make a network namespace"));
  // Any folder will do as a place to mount on, and this one is sure to exist.
  TRY(check(::mount("empty", "/proc", "tmpfs", MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=555"),
            "mount an empty root"));
  TRY(enter_root("/proc"));
  TRY(limit_resources(kGatewayOpenFiles, 0));
  TRY(become(user));
  return filter.install();
}

}  // namespace

GatewayDescriptors enter_gateway_jail() {
  if (const Status confined = confine(); !confined) report_and_exit(kReportDescriptor, confined.error());
  ::close(kReportDescriptor);
  return {Fd(kGatewayDatagramDescriptor), Fd(kGatewayDatagramDescriptor + 1),
          Fd(kGatewayDatagramDescriptor + 2)};
}

}  // namespace space::launcher
