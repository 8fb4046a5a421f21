#include "guest/run_folder.h"

#include <sys/mount.h>

#include "guest/file_ops.h"
#include "guest/kernel.h"

namespace space::guest {
namespace {

// Folders that are there already stay as they are.
Status copy_run_entry(const fs::path& from, const fs::path& to, const struct stat& status) {
  std::error_code error;
  if (S_ISDIR(status.st_mode)) {
    if (!fs::create_directory(to, error) && !error) return {};
  } else {
    fs::copy(from, to, fs::copy_options::copy_symlinks, error);
  }
  if (error) return os_failure(error.value(), concat("copy ", from));
  TRY(check(::lchown(to.c_str(), status.st_uid, status.st_gid), "chown ", to));
  return S_ISLNK(status.st_mode) ? Status()
                                 : check(::chmod(to.c_str(), status.st_mode & ALLPERMS), "chmod ", to);
}

Status copy_run_folder(const fs::path& from, const fs::path& to) {
  struct stat top{};
  TRY(check(::stat(from.c_str(), &top), "stat ", from));
  const auto visit = [&](const fs::path& path, const struct stat& status, uint32_t) -> Result<bool> {
    const fs::path name = path.lexically_relative(from);
    const bool is_elsewhere = is_other_mount(status, top.st_dev) && *name.begin() != "lock";
    const bool is_plain = S_ISDIR(status.st_mode) || S_ISREG(status.st_mode) || S_ISLNK(status.st_mode);
    if (name == "spaceport" || is_elsewhere || !is_plain) return false;
    TRY(copy_run_entry(path, to / name, status));
    return true;
  };
  return walk(from, visit, [](Error error) -> Status { return Failure(std::move(error)); });
}

// Gives `use` the folder that the mount hides.
Status with_hidden_run_folder(const std::function<Status(const fs::path&)>& use) {
  const Fd root =
      TRY(own(::open_tree(AT_FDCWD, "/", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC), "look beneath /run"));
  const fs::path hidden = concat("/proc/self/fd/", root.get(), "/run");
  std::error_code ignored;
  return fs::is_directory(fs::symlink_status(hidden, ignored)) ? use(hidden) : Status();
}

}  // namespace

Status load_run_folder() {
  return with_hidden_run_folder([](const fs::path& hidden) { return copy_run_folder(hidden, "/run"); });
}

Status save_run_folder() {
  return with_hidden_run_folder([](const fs::path& hidden) -> Status {
    for (const std::string& name : TRY(list_folder(hidden))) TRY(remove_tree(hidden / name));
    return copy_run_folder("/run", hidden);
  });
}

}  // namespace space::guest
