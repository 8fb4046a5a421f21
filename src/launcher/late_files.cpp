#include "launcher/late_files.h"

#include <sched.h>
#include <sys/mount.h>

#include "base/json.h"
#include "launcher/keeper.h"

namespace space::launcher {

Status mount_late_files(const HostProcess& keeper, const std::vector<JailFile>& names,
                        const Descriptors& files) {
  if (names.size() != files.size()) return fail(Code::invalid, "the request for files is incomplete");
  std::map<JailFile, Fd> mounts;
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i] != JailFile::memory && names[i] != JailFile::devices)
      return fail(Code::forbidden, "a running jail cannot be given its ", enum_name(names[i]));
    mounts[names[i]] = TRY(mount_of(names[i], files[i].get(), {}, {}));
  }
  TRY(check(::setns(keeper.descriptor(), CLONE_NEWNS), "enter the machine's jail"));
  for (const auto& [name, mount] : mounts) {
    TRY(check(::move_mount(mount.get(), "", AT_FDCWD, jail_path(name).c_str(), MOVE_MOUNT_F_EMPTY_PATH),
              "mount the ", enum_name(name)));
  }
  return {};
}

}  // namespace space::launcher
