#include "runtime/gvisor/files.h"

#include <linux/fs.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "base/limits.h"
#include "shim/messages.h"

namespace space::runtime::gvisor {

Status share_file(const fs::path& from, const fs::path& to) {
  return check(::link(from.c_str(), to.c_str()), "link ", from);
}

Status clone_shims_file(const Fd& from, const fs::path& to) {
  // The kernel refuses all but a plain file of the pool.
  return check(::ioctl(TRY(open_file(to, O_WRONLY | O_CREAT | O_EXCL)).get(), FICLONE, from.get()),
               "reflink ", to);
}

Status take_archive(Fd pipe, const Fd& into, const MachineSpec& spec) {
  // Each file has a header or two beside its bytes.
  const uint64_t most = (spec.size.disk_mib * kMiB) + kGiB;
  std::string piece(kMiB, '\0');
  ::fcntl(pipe.get(), F_SETPIPE_SZ, kMiB);
  for (uint64_t taken = 0; taken <= most;) {
    TRY(wait_for(pipe.get(), POLLIN, after(5min)));
    const ssize_t got = TEMP_FAILURE_RETRY(::read(pipe.get(), piece.data(), piece.size()));
    TRY(check(got, "read the guest's changes"));
    if (got == 0) return {};
    TRY(spec.room->before_write(got));
    TRY(write_all(into.get(), {piece.data(), static_cast<size_t>(got)}));
    taken += got;
  }
  return fail(Code::too_large, "the step's files are larger than its disk, with the holes in them");
}

Status copy_guests_disk(const GuestFiles& from, const GuestFiles& into) {
  TRY(share_file(from.root(), into.root()));
  const Result<Fd> newer = open_file(from.work() / shim::kSavedFilesName, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
  if (newer) return clone_shims_file(*newer, into.written());
  if (newer.error().code != Code::not_found) return Failure(newer.error());
  return path_exists(from.written()) ? share_file(from.written(), into.written()) : Status();
}

std::optional<LostWrites> unsaved_writes(const GuestFiles& files) {
  struct stat status{};
  if (!path_exists(files.work()) || ::lstat((files.work() / shim::kUpToDateName).c_str(), &status) == 0)
    return std::nullopt;
  LostWrites lost{"gVisor had not yet saved the latest writes"};
  // Until the first save, the disk is as it was when the machine got its folder.
  if (::lstat((files.work() / shim::kSavedFilesName).c_str(), &status) == 0 ||
      ::stat(files.version().c_str(), &status) == 0) {
    const auto since = std::chrono::seconds(std::clamp<time_t>(status.st_mtim.tv_sec, 0, ::time(nullptr)));
    lost.since = Timestamp(since + Duration(status.st_mtim.tv_nsec / 1000000));
  }
  return lost;
}

}  // namespace space::runtime::gvisor
