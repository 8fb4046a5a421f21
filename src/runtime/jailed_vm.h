// What the drivers' VMs share: a VMM in the launcher's jail, and the order of a capture's steps.
#pragma once

#include <mutex>
#include <string>

#include "runtime/disk_watch.h"
#include "runtime/memory_image.h"
#include "runtime/runtime.h"

namespace space::runtime {

// The longest that a VMM may take over one command, and over saving a VM.
inline constexpr Duration kCommandTime = 60s;
inline constexpr Duration kSaveTime = 5min;

// Where a VMM saves its devices, in the scratch folder, and the most that it may write there.
inline constexpr std::string_view kDevicesName = "devices";
inline constexpr uint64_t kDevicesBytes = uint64_t{16} << 20;

// What a VMM needs of the host, when it may keep `scratch_bytes` in its scratch folder besides its devices.
launcher::Resources resources_for(Size size, uint64_t scratch_bytes);

// Fails with corrupt unless the snapshot's memory is of this size.
Status check_snapshot(const SnapshotFiles& snapshot, Size size);

// A VM that ends while it starts is a failure, not something that is missing.
Result<std::unique_ptr<Vm>> as_start(Result<std::unique_ptr<Vm>> started);

Result<Fd> listen_at(const fs::path& path);
// Fails with not_found while nothing listens. Follows no link, and only a socket will do.
Result<Socket> connect_at(int folder, const std::string& name);

class JailedVm : public Vm {
 public:
  JailedVm(launcher::Launcher& launcher, launcher::Program program, MachineSpec spec)
      : launcher_(launcher), program_(program), spec_(std::move(spec)) {}

  Status pause() final { return wish(false); }
  Status resume() final { return wish(true); }
  bool is_unsettled() final;
  Result<bool> settle() final;
  void let_go() final { disk_.close(); }
  Status capture(const SnapshotFiles& into, AfterCapture then) final;
  int exit_descriptor() const final { return attachment_.exit.get(); }
  std::string exit_cause() const final;
  std::string console() const final { return launcher_.console(spec_.id); }

 protected:
  // Finds the VMM, which has been started. Fails with not_found if it has ended.
  Status attach();

  // A failure that the VMM's end explains becomes not_found, and says why it ended.
  template <typename T>
  Result<T> explained(Result<T> result) const {
    if (result) return result;
    return explain(std::move(result.error()));
  }

  // A file of the server's in the scratch folder, which the VMM can write but not replace.
  Result<Fd> open_scratch_file(std::string_view name) const;

  // A reflink first writes back what is dirty, which is better done before the freeze.
  Status write_back_disk() { return disk_.write_back(); }
  // For a VMM that was told to run by other means than resume().
  Status note_running();

  // These three are never called at once, nor beside before_freeze or save_frozen.
  virtual Status set_running(bool running) = 0;
  virtual Result<bool> is_running() = 0;
  // Whether the VMM may have stopped the guest by itself, for a write that found no room.
  virtual bool may_have_stalled() { return false; }

  // The most that a capture keeps in the scratch folder.
  virtual uint64_t scratch_bytes_of_capture() const { return 0; }
  // A capture's steps. The first may end by freezing the VM. The second runs while it is frozen, and also
  // writes kDevicesName.
  virtual Status before_freeze(MemoryImage& memory) = 0;
  virtual Status save_frozen(MemoryImage& memory) = 0;
  virtual Status finish_memory(MemoryImage& memory, const fs::path& into) = 0;

  launcher::Launcher& launcher() const { return launcher_; }
  const MachineSpec& spec() const { return spec_; }
  int scratch_folder() const { return attachment_.scratch.get(); }

 private:
  Status wish(bool to_run);
  Status wish_locked(bool to_run);
  Status apply_locked(bool to_run);
  bool is_unsettled_locked();
  Result<bool> is_meant_to_run();
  Status save(const SnapshotFiles& into, bool then_resume);
  Status save_still(MemoryImage& memory, const SnapshotFiles& into, bool then_resume);
  Failure explain(Error error) const;

  launcher::Launcher& launcher_;
  launcher::Program program_;
  MachineSpec spec_;
  launcher::Attachment attachment_;
  DiskWatch disk_;
  bool image_is_in_doubt_ = true;  // An earlier server's capture may have failed too.

  std::mutex running_mutex_;
  std::optional<bool> meant_to_run_;  // Empty until it is first paused or resumed.
  std::optional<bool> runs_;          // Empty after a command that failed.
};

}  // namespace space::runtime
