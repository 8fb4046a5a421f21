// What the drivers of virtual machines share: a disk in one file, and the order of a capture's steps.
#pragma once

#include "runtime/disk_watch.h"
#include "runtime/jailed_runtime.h"
#include "runtime/jailed_vm.h"

namespace space::runtime {

// Where a VMM saves its devices, in the scratch folder, and the most that it may write there.
inline constexpr std::string_view kDevicesName = "devices";
inline constexpr uint64_t kDevicesBytes = uint64_t{16} << 20;

// What a VMM needs of the host, when it may keep `scratch_bytes` in its scratch folder besides its devices.
launcher::JailLimits resources_for(Size size, uint64_t scratch_bytes);

// Fails with corrupt unless the snapshot's memory is of this size.
Status check_snapshot(const SnapshotFiles& snapshot, Size size);

class MicroVm : public JailedVm {
 public:
  using JailedVm::JailedVm;

  void let_go() final { disk_.close(); }
  Status export_disk(const fs::path& image) final { return reflink(spec().disk(), image); }

 protected:
  // As JailedVm's, and it watches the disk from then on.
  Status attach_with_disk();

  // A file of the server's in the scratch folder, which the VMM can write but not replace.
  Result<Fd> open_scratch_file(std::string_view name) const;

  // A reflink first writes back what is dirty, which is better done before the freeze.
  Status write_back_disk() { return disk_.write_back(); }
  Status sync_disk() { return disk_.sync(); }

  // The most that a capture keeps in the scratch folder.
  virtual uint64_t scratch_bytes_of_capture() const { return 0; }
  // A capture's steps. During the first the guest can still be held for want of room, and it leaves the disk
  // written back. The second may end by freezing the VM. The third runs while it is frozen, and also writes
  // kDevicesName.
  virtual Status begin_capture(MemoryImage& /*memory*/, bool /*then_resume*/) { return write_back_disk(); }
  virtual Status before_freeze(MemoryImage& /*memory*/) { return {}; }
  virtual Status save_frozen(MemoryImage& memory) = 0;
  virtual Status finish_memory(MemoryImage& memory, const SnapshotFiles& into) = 0;

 private:
  uint64_t bytes_of_capture() const final { return kDevicesBytes + scratch_bytes_of_capture(); }
  Status save(const SnapshotFiles& into, bool then_resume) final;

  DiskWatch disk_;
};

class MicroVmRuntime : public JailedRuntime {
 public:
  using JailedRuntime::JailedRuntime;

  Status make_disk(const fs::path& folder, const std::optional<fs::path>& image, uint64_t bytes) final;
  Status copy_disk(const fs::path& from, const fs::path& into) final;
  Status copy_snapshot(const fs::path& from, const fs::path& into) final;
  bool has_disk(const fs::path& folder) const final { return path_exists(SnapshotFiles{folder}.disk()); }
  std::optional<LostWrites> lost_writes(const fs::path& folder) const final {
    return DiskWatch::noted_loss(folder);
  }
  Status sync_disk(const fs::path& folder) final { return sync_path(SnapshotFiles{folder}.disk()); }
  Result<Socket> connect_agent(const std::string& id, Deadline deadline) final {
    return launcher().dial_agent(id, deadline);
  }
};

}  // namespace space::runtime
