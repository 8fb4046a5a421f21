#include "runtime/jailed_runtime.h"

#include <linux/fs.h>
#include <sys/ioctl.h>

namespace space::runtime {

Status JailedRuntime::make_disk(const fs::path& folder, const std::optional<fs::path>& image,
                                uint64_t bytes) {
  const fs::path disk = SnapshotFiles{folder}.disk();
  if (image) TRY(reflink(*image, disk));
  const Fd file = TRY(open_file(disk, O_WRONLY | O_CREAT));
  return check(::ftruncate(file.get(), static_cast<off_t>(bytes)), "size the disk");
}

Status JailedRuntime::copy_disk(const fs::path& from, const fs::path& into) {
  const fs::path source = SnapshotFiles{from}.disk();
  if (!has_disk(into)) return reflink(source, SnapshotFiles{into}.disk());
  // A VMM that waits has the blank one open, and has measured it.
  const Fd contents = TRY(open_file(source, O_RDONLY));
  const Fd disk = TRY(open_file(SnapshotFiles{into}.disk(), O_WRONLY));
  if (TRY(file_size(contents.get())) != TRY(file_size(disk.get())))
    return fail(Code::corrupt, "the snapshot's disk is of another size");
  return check(::ioctl(disk.get(), FICLONE, contents.get()), "reflink ", source);
}

Status JailedRuntime::copy_snapshot(const fs::path& from, const fs::path& into) {
  for (const std::string& file : TRY(list_folder(from))) TRY(reflink(from / file, into / file));
  return {};
}

}  // namespace space::runtime
