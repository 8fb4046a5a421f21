#include "launcher/process.h"

#include <poll.h>
#include <sys/syscall.h>

#include <algorithm>
#include <csignal>

#include "base/limits.h"
#include "base/socket.h"

namespace space::launcher {

Result<ProcessFacts> parse_process_facts(std::string_view stat) {
  constexpr size_t kParentField = 1;
  constexpr size_t kStartedField = 19;
  // A process chooses its own name, brackets and all.
  const size_t name_start = stat.find('(');
  const size_t name_end = stat.rfind(") ");
  if (name_start < name_end && name_end != std::string_view::npos) {
    if (const auto fields = split(stat.substr(name_end + 2), ' '); fields.size() > kStartedField) {
      return ProcessFacts{.name = std::string(stat.substr(name_start + 1, name_end - name_start - 1)),
                          .parent = parse_integer<pid_t>(fields[kParentField]).value_or(0),
                          .started = parse_integer<uint64_t>(fields[kStartedField]).value_or(0)};
    }
  }
  return fail(Code::internal, "cannot read a process's status: ", stat);
}

Result<HostProcess> HostProcess::open(pid_t pid) {
  HostProcess process;
  process.pid_ = pid;
  process.handle_ = Fd(static_cast<int>(::syscall(SYS_pidfd_open, pid, 0)));
  // The number now names a thread, or a process that is being reaped.
  if (!process.handle_ && errno == EINVAL) errno = ESRCH;
  if (!process.handle_) return fail_errno("find process ", pid);
  process.folder_ = TRY(space::open_file(concat("/proc/", pid), O_PATH | O_DIRECTORY));
  const Fd stat = TRY(process.open_file("stat", O_RDONLY));
  process.facts_ = TRY(parse_process_facts(TRY(read_all(stat.get(), 4 * kKiB))));
  // If it is still alive, the folder is its own.
  if (process.wait_until_ended(Steady::now())) return fail(Code::not_found, "process ", pid, " has ended");
  return process;
}

Result<Fd> HostProcess::open_file(const std::string& name, int flags) const {
  return own(::openat(folder_.get(), name.c_str(), flags | O_CLOEXEC), "open a process's ", name);
}

void HostProcess::kill() const {
  ::syscall(SYS_pidfd_send_signal, handle_.get(), SIGKILL, nullptr, 0);
}

Status HostProcess::wait_until_ended(Deadline deadline) const {
  return wait_for(handle_.get(), POLLIN, deadline);
}

Result<pid_t> outer_pid() {
  std::error_code error;
  const auto pid = parse_integer<pid_t>(fs::read_symlink("/proc/self", error).native());
  if (!pid) return fail(Code::failed_precondition, "/proc is not mounted");
  return *pid;
}

Result<pid_t> clone_process(clone_args arguments) {
  arguments.exit_signal = SIGCHLD;
  const long pid = ::syscall(SYS_clone3, &arguments, sizeof arguments);
  TRY(check(pid, "start a process"));
  return static_cast<pid_t>(pid);
}

void close_all_except(std::vector<int> kept) {
  std::ranges::sort(kept);
  int next = 0;
  for (const int descriptor : kept) {
    if (descriptor > next) ::close_range(next, descriptor - 1, 0);
    next = descriptor + 1;
  }
  ::close_range(next, ~0U, 0);
}

}  // namespace space::launcher
