#include "launcher/keeper.h"

#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "base/json.h"
#include "base/limits.h"
#include "launcher/network.h"
#include "launcher/own_namespaces.h"
#include "launcher/room_watch.h"
#include "launcher/spawn.h"
#include "protocol/last_words.h"

namespace space::launcher {
namespace {

using protocol::kHaltWords;
using protocol::kPowerOffWords;

constexpr size_t kConsoleBytes = 64 * kKiB;

// Sticky, so that the VMM cannot swap the server's files. Setgid, so that the server can reach the VMM's
// socket.
Status mount_scratch(const KeeperPlan& plan) {
  const std::string options = concat("mode=3777,nr_inodes=32,huge=never,uid=", plan.server.uid,
                                     ",gid=", plan.server.gid, ",size=", plan.jail.resources.scratch_bytes);
  return check(::mount("scratch", concat(plan.root.folder, kScratchFolder).c_str(), "tmpfs",
                       MS_NOSUID | MS_NODEV | MS_NOEXEC, options.c_str()),
               "mount the scratch folder");
}

// Gives the path of the program to run in it.
Result<fs::path> build_jail(const KeeperPlan& plan, User user) {
  std::map<JailFile, Fd> mounts;
  uint64_t largest_file = std::max(plan.jail.resources.scratch_bytes, plan.jail.resources.file_bytes);
  for (const auto& [name, file] : plan.files) {
    mounts[name] = TRY(mount_of(name, file.get(), plan.server, user));
    if (name == JailFile::disk) largest_file = std::max(largest_file, TRY(file_size(file.get())));
  }
  TRY(leave_host_namespaces());
  for (const auto& [name, mount] : mounts) {
    const std::string place = concat(plan.root.folder, jail_path(name));
    TRY(check(::move_mount(mount.get(), "", AT_FDCWD, place.c_str(), MOVE_MOUNT_F_EMPTY_PATH), "mount ",
              place));
  }
  TRY(mount_scratch(plan));
  // QEMU and its libraries are too large to copy for each machine.
  fs::path program = plan.root.program;
  if (plan.jail.program == Program::firecracker) program = TRY(mount_own_copy(plan.root));
  if (plan.jail.program == Program::gvisor) TRY(mount_processes(plan.root.folder));
  TRY(enter_root(plan.root.folder));
  TRY(limit_resources(plan.jail.resources.open_files, largest_file));
  return program;
}

Status exec_vmm(const KeeperPlan& plan, const fs::path& program, User user, const SyscallFilter& filter,
                const Taps& taps, int output) {
  // Not owned, as its number may be among those that are rearranged.
  const int nothing = TRY(open_file("/dev/null", O_RDONLY)).release();
  const bool with_taps = plan.jail.program == Program::qemu;
  std::vector<int> descriptors = {nothing, output, output, with_taps ? taps.workload.get() : nothing,
                                  with_taps ? taps.agent.get() : nothing};
  for (const Fd& inherited : plan.inherited) descriptors.push_back(inherited.get());
  TRY(arrange_descriptors(descriptors));

  std::vector<const char*> arguments = {program.c_str()};
  for (const std::string& argument : plan.jail.arguments) arguments.push_back(argument.c_str());
  arguments.push_back(nullptr);
  std::array<char*, 1> environment = {nullptr};
  ::umask(0007);
  if (plan.jail.program == Program::gvisor) {
    TRY(become_root_of_own_namespaces());
    TRY(plan.gvisor_filter->install());
  } else {
    TRY(become(user, plan.jail.with_kvm ? std::vector{kKvmGroup} : std::vector<gid_t>{}));
    if (plan.jail.program == Program::firecracker) TRY(plan.firecracker_filter->install());
    TRY(filter.install());
  }
  return check(::execve(arguments[0], const_cast<char**>(arguments.data()), environment.data()), "run ",
               plan.root.program);
}

// The file holds the last kConsoleBytes at least, and about twice that at most. A full disk loses output
// rather than block the VMM. Gives true as soon as the guest has halted, and false once the VMM has ended.
bool keep_output(int output, int console) {
  std::string kept;
  std::array<char, 4096> buffer;
  for (ssize_t got = 0; (got = TEMP_FAILURE_RETRY(::read(output, buffer.data(), buffer.size()))) > 0;) {
    size_t unwritten = kept.size();
    kept.append(buffer.data(), got);
    if (kept.size() > 2 * kConsoleBytes) {
      kept.erase(0, kept.size() - kConsoleBytes);
      std::ignore = ::ftruncate(console, kConsoleBytes);
      unwritten = 0;
    }
    std::ignore = write_at(console, std::string_view(kept).substr(unwritten), unwritten);
    const std::string_view latest =
        std::string_view(kept).substr(kept.size() - std::min(kept.size(), got + kHaltWords.size()));
    if (latest.contains(kPowerOffWords) || latest.contains(kHaltWords)) return true;
  }
  return false;
}

// Returns only on failure.
Status run_keeper(const KeeperPlan& plan, const SyscallFilter& filter, int report) {
  ::prctl(PR_SET_NAME, "space-keeper");
  for (const int number : {SIGCHLD, SIGINT, SIGTERM, SIGHUP}) std::ignore = std::signal(number, SIG_DFL);
  const pid_t pid = TRY(outer_pid());
  const User user = jail_user(pid);
  const Fd console = TRY(open_file(plan.record.console(), O_WRONLY | O_CREAT, 0644));
  const Fd wait_status = TRY(open_file(plan.record.wait_status(), O_WRONLY | O_CREAT, 0644));
  // So that a full disk does not hide why the VM ended.
  std::ignore = ::fallocate(console.get(), FALLOC_FL_KEEP_SIZE, 0, 2 * kConsoleBytes);
  std::ignore = ::fallocate(wait_status.get(), FALLOC_FL_KEEP_SIZE, 0, 1);
  // Once it is on record, the launcher acts as root in this process's network. That must never be the host's.
  const bool is_gvisor = plan.jail.program == Program::gvisor;
  if (is_gvisor) TRY(check(::unshare(CLONE_NEWNET), "make a network namespace"));
  const Taps taps = is_gvisor ? Taps() : TRY(plan.networks->enter(user.uid));
  TRY(plan.record.set_keeper(pid, TRY(parse_process_facts(TRY(read_file("/proc/self/stat"))))));
  const fs::path program = TRY(build_jail(plan, user));

  const auto [output, vmm_output] = TRY(make_pipe());
  // runsc opens it anew.
  TRY(check(::fchown(vmm_output.get(), user.uid, user.gid), "give a pipe away"));
  // KVM names a guest's timer thread after the VMM's pid in here, so that must differ from other jails'.
  const pid_t vmm =
      TRY(is_gvisor ? fork_into_own_namespaces(user)
                    : clone_process({.set_tid = reinterpret_cast<uintptr_t>(&pid), .set_tid_size = 1}));
  if (vmm == 0)
    report_and_exit(report, exec_vmm(plan, program, user, filter, taps, vmm_output.get()).error());

  if (plan.lease) TRY(plan.lease->end_process_with_lease());
  const Fd disk = TRY(open_file(jail_path(is_gvisor ? JailFile::work : JailFile::disk), O_PATH));
  TRY(become(user));
  close_all_except({output.get(), console.get(), wait_status.get(), disk.get(), report});
  TRY(filter.install());
  ::close(report);
  watch_room_in_background(vmm, is_gvisor ? SIGTSTP : SIGSTOP, console.get(), disk.get());
  // A halted guest would keep its VMM for ever, and Firecracker has no power switch. It ends with this
  // process.
  const bool has_halted = keep_output(output.get(), console.get());
  int status = 0;
  if (has_halted || TEMP_FAILURE_RETRY(::waitpid(vmm, &status, 0)) == vmm) {
    std::ignore = write_all(wait_status.get(), concat(status));
  }
  ::_exit(0);
}

}  // namespace

Result<Fd> mount_of(JailFile name, int file, User server, User user) {
  struct stat status{};
  TRY(check(::fstat(file, &status), "stat"));
  const int flags = ::fcntl(file, F_GETFL);
  const bool is_folder = name == JailFile::work;
  const bool writable = is_folder || name == JailFile::disk;
  if ((status.st_mode & S_IFMT) != (is_folder ? S_IFDIR : S_IFREG) || (flags & O_PATH) != 0 ||
      (writable && status.st_uid != server.uid) ||
      (name == JailFile::disk && (flags & O_ACCMODE) != O_RDWR)) {
    return fail(Code::forbidden, "the ", enum_name(name), " is not a plain file of the server's");
  }
  mount_attr attributes{.attr_set = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV};
  // gVisor maps the programs that a guest has written straight from there.
  if (!is_folder) attributes.attr_set |= MOUNT_ATTR_NOEXEC;
  if (writable) {
    TRY(check(::fchown(file, server.uid, user.gid), "chown the disk"));
    TRY(check(::fchmod(file, is_folder ? 0770 : 0660), "chmod the disk"));
  } else {
    attributes.attr_set |= MOUNT_ATTR_RDONLY;
  }
  Fd mount = TRY(own(::open_tree(file, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH), "bind the ",
                     enum_name(name)));
  TRY(check(::mount_setattr(mount.get(), "", AT_EMPTY_PATH, &attributes, sizeof attributes), "seal a mount"));
  return mount;
}

Status start_keeper(const KeeperPlan& plan, const Cgroups& cgroups, const SyscallFilter& filter) {
  return start_reporting(cgroups, plan.machine_id,
                         [&](int report) { return run_keeper(plan, filter, report); });
}

}  // namespace space::launcher
