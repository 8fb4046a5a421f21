// What the drivers' VMs share: a VMM in the launcher's jail, and whether its guest should run.
#pragma once

#include <sys/socket.h>

#include <atomic>
#include <mutex>
#include <string>

#include "runtime/memory_image.h"
#include "runtime/runtime.h"

namespace space::runtime {

// The longest that a VMM may take over one command, and over saving a VM.
inline constexpr Duration kCommandTime = 60s;
inline constexpr Duration kSaveTime = 5min;

// A VM that ends while it starts is a failure, not something that is missing.
Result<std::unique_ptr<Vm>> as_start(Result<std::unique_ptr<Vm>> started);

Result<Fd> listen_at(const fs::path& path, int type = SOCK_STREAM);
// Fails with not_found while nothing listens. Follows no link, and only a socket will do.
Result<Socket> connect_at(int folder, const std::string& name, int type = SOCK_STREAM);

class JailedVm : public Vm {
 public:
  JailedVm(launcher::Launcher& launcher, launcher::Program program, MachineSpec spec)
      : launcher_(launcher), program_(program), spec_(std::move(spec)) {}

  Status pause() final { return wish(false); }
  Status resume() final { return wish(true); }
  bool is_unsettled() final;
  Result<bool> settle() final;
  Status capture(const SnapshotFiles& into, AfterCapture then) final;
  Duration last_freeze() const final { return last_freeze_; }
  int exit_descriptor() const final { return attachment_.exit.get(); }
  std::string exit_cause() const final;
  std::string console() const override { return launcher_.console(spec_.id); }

 protected:
  // Finds the VMM, which has been started. Fails with not_found if it has ended.
  Status attach();

  // A failure that the VMM's end explains becomes not_found, and says why it ended.
  template <typename T>
  Result<T> explained(Result<T> result) const {
    if (result) return result;
    return explain(std::move(result.error()));
  }

  // For a VMM that was told to run by other means than resume().
  Status note_running();
  Result<bool> is_meant_to_run();

  // These three are never called at once, nor beside the steps of while_frozen.
  virtual Status set_running(bool running) = 0;
  virtual Result<bool> is_running() = 0;
  // Whether the VMM may have stopped the guest by itself, for a write that found no room.
  virtual bool may_have_stalled() { return false; }

  // A capture. It freezes the guest by way of while_frozen, once or more.
  virtual Status save(const SnapshotFiles& into, bool then_resume) = 0;
  Status while_frozen(const std::function<Status()>& before, const std::function<Status()>& frozen,
                      bool then_resume);
  // The memory that a capture may take, beside that of its MemoryImage.
  virtual uint64_t bytes_of_capture() const { return 0; }
  Result<MemoryImage> open_memory_image(uint64_t bytes);

  launcher::Launcher& launcher() const { return launcher_; }
  const MachineSpec& spec() const { return spec_; }
  int scratch_folder() const { return attachment_.scratch.get(); }

 private:
  Status wish(bool to_run);
  Status wish_locked(bool to_run);
  Status apply_locked(bool to_run);
  bool is_unsettled_locked();
  Failure explain(Error error) const;

  launcher::Launcher& launcher_;
  launcher::Program program_;
  MachineSpec spec_;
  launcher::Attachment attachment_;
  bool image_is_in_doubt_ = true;  // An earlier server's capture may have failed too.
  Duration frozen_so_far_{};       // In this capture.
  std::atomic<Duration> last_freeze_{};

  std::mutex running_mutex_;
  std::optional<bool> meant_to_run_;  // Empty until it is first paused or resumed.
  std::optional<bool> runs_;          // Empty after a command that failed.
};

}  // namespace space::runtime
