#include "runtime/micro_vm.h"

#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "base/limits.h"

namespace space::runtime {

// The VMM's own code and buffers, and room for the page cache to work in.
constexpr uint64_t kOverheadBytes = 384 * kMiB;

launcher::JailLimits resources_for(Size size, uint64_t scratch_bytes) {
  const uint64_t memory = size.memory_mib * kMiB;
  // One more processor for its devices, and a share of its memory for page tables.
  return {.cpus = size.vcpus + 1,
          .memory_bytes = memory + (memory / 32) + scratch_bytes + kOverheadBytes,
          .scratch_bytes = scratch_bytes + kDevicesBytes};
}

Status check_snapshot(const SnapshotFiles& snapshot, Size size) {
  const Fd memory = TRY(open_file(snapshot.memory(), O_RDONLY));
  const uint64_t bytes = TRY(file_size(memory.get()));
  if (bytes == size.memory_mib * kMiB) return {};
  return fail(Code::corrupt, "the snapshot has ", bytes, " bytes of memory, not ", size.memory_mib, " MiB");
}

Status MicroVm::attach_with_disk() {
  TRY(attach());
  return disk_.open(spec());
}

Result<Fd> MicroVm::open_scratch_file(std::string_view name) const {
  Fd file = TRY(own(::openat(scratch_folder(), std::string(name).c_str(),
                             O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600),
                    "open the VMM's ", name));
  struct stat status{};
  TRY(check(::fstat(file.get(), &status), "stat"));
  if (!S_ISREG(status.st_mode) || status.st_uid != ::geteuid()) {
    return fail(Code::internal, "the VMM has put a file of its own in the place of ", name);
  }
  TRY(check(::fchmod(file.get(), 0666), "chmod ", name));
  return file;
}

Status MicroVm::save(const SnapshotFiles& into, bool then_resume) {
  MemoryImage memory = TRY(open_memory_image(spec().size.memory_mib * kMiB));
  const Fd devices = TRY(open_scratch_file(kDevicesName));
  TRY(begin_capture(memory, then_resume));
  const auto save_still = [&]() -> Status {
    TRY(save_frozen(memory));
    TRY(reflink(spec().disk(), into.disk()));
    // Nothing is dirty by now. This asks whether the VMM's own flush, or the reflink's, lost anything.
    return write_back_disk();
  };
  TRY(while_frozen([&] { return before_freeze(memory); }, save_still, then_resume));
  // A copy, so that the VMM has never had the snapshot's file open.
  TRY(write_file(into.devices(), TRY(read_all(devices.get(), kDevicesBytes))));
  return finish_memory(memory, into);
}

Status MicroVmRuntime::make_disk(const fs::path& folder, const std::optional<fs::path>& image,
                                 uint64_t bytes) {
  const fs::path disk = SnapshotFiles{folder}.disk();
  if (image) TRY(reflink(*image, disk));
  const Fd file = TRY(open_file(disk, O_WRONLY | O_CREAT));
  return check(::ftruncate(file.get(), static_cast<off_t>(bytes)), "size the disk");
}

Status MicroVmRuntime::copy_disk(const fs::path& from, const fs::path& into) {
  const fs::path source = SnapshotFiles{from}.disk();
  if (!has_disk(into)) return reflink(source, SnapshotFiles{into}.disk());
  // A VMM that waits has the blank one open, and has measured it.
  const Fd contents = TRY(open_file(source, O_RDONLY));
  const Fd disk = TRY(open_file(SnapshotFiles{into}.disk(), O_WRONLY));
  if (TRY(file_size(contents.get())) != TRY(file_size(disk.get())))
    return fail(Code::corrupt, "the snapshot's disk is of another size");
  return check(::ioctl(disk.get(), FICLONE, contents.get()), "reflink ", source);
}

Status MicroVmRuntime::copy_snapshot(const fs::path& from, const fs::path& into) {
  for (const std::string& file : TRY(list_folder(from))) TRY(reflink(from / file, into / file));
  return {};
}

}  // namespace space::runtime
