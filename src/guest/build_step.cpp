#include "guest/build_step.h"

#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include <csignal>

#include "guest/kernel.h"
#include "guest/run_folder.h"

namespace space::guest {
namespace {

// As in linux/fs.h, which cannot be included beside sys/mount.h.
constexpr unsigned long kFreeze = _IOWR('X', 119, int);
constexpr unsigned long kThaw = _IOWR('X', 120, int);

Status check_first_process() {
  if (::getpid() == 1) return {};
  return fail(Code::forbidden, "only a sandbox's first process takes part in a build");
}

}  // namespace

Status StepBounds::mount_cache(const fs::path& folder, const fs::path& target) {
  TRY(make_folder(folder));
  TRY(check(::chmod(folder.c_str(), 0777), "open ", folder, " to all users"));
  fs::path reached;
  for (const fs::path& name : target) {
    reached /= name;
    if (::mkdir(reached.c_str(), 0755) == 0) made_for_mounts_.push_back(reached);
  }
  TRY(check(::mount(folder.c_str(), target.c_str(), nullptr, MS_BIND, nullptr), "mount a cache on ", target));
  mounts_.push_back(target);
  return {};
}

Status StepBounds::begin(const protocol::BeginStep& request) {
  TRY(check_first_process());
  const Fd root = TRY(open_file("/", O_RDONLY));
  // Before the first step it is not frozen.
  if (!is_on_gvisor && ::ioctl(root.get(), kThaw, 0) < 0 && errno != EINVAL)
    return fail_errno("thaw the disk");
  for (const auto& [target, folder] : request.caches) TRY(mount_cache(folder, target));
  return {};
}

Status StepBounds::end() {
  TRY(check_first_process());
  ::kill(-1, SIGKILL);
  for (; !mounts_.empty(); mounts_.pop_back())
    TRY(check(::umount2(mounts_.back().c_str(), MNT_DETACH), "unmount ", mounts_.back()));
  // One in which the step has put something stays.
  for (; !made_for_mounts_.empty(); made_for_mounts_.pop_back()) ::rmdir(made_for_mounts_.back().c_str());
  TRY(save_run_folder());
  if (is_on_gvisor) return {};
  const Fd root = TRY(open_file("/", O_RDONLY));
  return check(::ioctl(root.get(), kFreeze, 0), "freeze the disk");
}

}  // namespace space::guest
