#include "runtime/disk_watch.h"

#include "base/log.h"
#include "runtime/memory_image.h"

namespace space::runtime {

constexpr std::string_view kLossNote = "disk-lost-writes";

std::optional<LostWrites> DiskWatch::noted_loss(const fs::path& folder) {
  if (!path_exists(folder / kLossNote)) return std::nullopt;
  return LostWrites{concat("the host lost writes to its disk: ", read_file(folder / kLossNote).value_or(""))};
}

Status DiskWatch::open(const MachineSpec& spec) {
  note_ = spec.folder / kLossNote;
  if (path_exists(note_)) loss_ = read_file(note_).value_or("") + " (before this server started)";
  disk_ = std::make_shared<Fd>(TRY(open_file(spec.disk(), O_RDONLY)));
  return {};
}

void DiskWatch::close() {
  const std::scoped_lock lock(mutex_);
  disk_.reset();
}

Status DiskWatch::write_back() {
  return write_with(write_back_file);
}

Status DiskWatch::sync() {
  return write_with([](int file) { return check(::fsync(file), "sync"); });
}

Status DiskWatch::write_with(Status (*write)(int file)) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Fd> disk = disk_;
  lock.unlock();
  if (!disk) return fail(Code::not_found, "the VM has ended");
  const Status written = write(disk->get());
  if (!written) log::if_failed(write_file(note_, written.error().message), "note a disk's lost writes");
  lock.lock();
  if (!written) loss_ = written.error().message;
  if (loss_.empty()) return {};
  return fail(Code::corrupt,
              "the host has lost writes to this sandbox's disk, so no snapshot of it can be exact: ", loss_,
              ". Copy out what you need, and roll it back or restart it");
}

}  // namespace space::runtime
