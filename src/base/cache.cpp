#include "base/cache.h"

#include <sys/file.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/undo.h"

namespace space {
namespace {

// Whatever the umask: the server reads the cache after it has dropped root.
Status make_public_folder(const fs::path& folder) {
  if (path_exists(folder)) return {};
  TRY(make_public_folder(folder.parent_path()));
  TRY(make_folder(folder));
  return check(::chmod(folder.c_str(), 0755), "open ", folder, " to all users");
}

Result<Fd> lock(const fs::path& path, const Progress& progress) {
  Fd file = TRY(open_file(path, O_RDWR | O_CREAT));
  if (::flock(file.get(), LOCK_EX | LOCK_NB) == 0) return file;
  progress(concat("waiting for another process that holds ", path));
  TRY(check(TEMP_FAILURE_RETRY(::flock(file.get(), LOCK_EX)), "lock ", path));
  return file;
}

}  // namespace

Status ensure_cached(const fs::path& entry, const std::function<Status(const fs::path& folder)>& fill,
                     const Progress& progress) {
  if (path_exists(entry)) return {};
  const fs::path shelf = fs::absolute(entry).parent_path();
  TRY(make_public_folder(shelf));
  const Fd held = TRY(lock(shelf / "lock", progress));
  if (path_exists(entry)) return {};

  // One name for every attempt, so that each clears away what a killed one left.
  const fs::path unfinished = shelf / "unfinished";
  TRY(remove_tree(unfinished));
  TRY(make_public_folder(unfinished));
  const Undo clear([&] { log::if_failed(remove_tree(unfinished), "remove ", unfinished); });
  TRY(fill(unfinished));
  TRY(sync_tree(unfinished));
  return rename_path(unfinished, entry);
}

}  // namespace space
