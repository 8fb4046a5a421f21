// A running guest, whose files live only as long as gVisor does. So they are saved often, and before it ends.
#pragma once

#include <mutex>

#include "base/packet.h"
#include "shim/sentry.h"

namespace space::shim {

// Safe from any thread.
class Guest {
 public:
  explicit Guest(Sentry sentry) : sentry_(std::move(sentry)) {}

  const Sentry& sentry() const { return sentry_; }

  // It runs only while neither the server has paused it nor the keeper holds it.
  Status set_paused(bool paused);
  Status set_held(bool held);
  bool is_paused() const;
  // Without waiting for a save that is under way.
  bool is_frozen() const { return is_frozen_; }

  Status write_back() const;
  Result<Descriptors> capture();
  Status export_files(int archive);
  // Leaves it paused, and its files on the disk.
  Status pause_and_save();
  // Puts its files on the disk. It stands still for a moment.
  Status save();
  // Whether the last save found the files as the last capture did.
  bool saved_as_captured() const;
  // Since the last save.
  bool may_have_written() const;
  // What listing them last took of the processor, which unlike the time that passed does not depend on the
  // host's load.
  Duration time_to_save() const { return time_to_save_; }

 private:
  // Tells one state of the files from another.
  struct Mark {
    size_t listing = 0;
    std::chrono::nanoseconds store_written_at{};

    bool operator==(const Mark&) const = default;
  };

  Status freeze_locked(bool frozen);
  Status settle_locked() { return freeze_locked(is_paused_ || is_held_); }
  Status keep_locked(const FileListing& listing);
  Status save_frozen_locked();
  Status publish();
  std::chrono::nanoseconds store_written_at() const;

  const Sentry sentry_;
  std::mutex publishing_;
  mutable std::mutex mutex_;
  bool is_paused_ = false;
  bool is_held_ = false;
  std::atomic<bool> is_frozen_ = false;
  std::shared_ptr<Fd> saved_;
  std::shared_ptr<Fd> published_;
  Mark mark_;
  std::optional<Mark> captured_;
  Timestamp saved_at_;
  std::chrono::nanoseconds time_at_save_{};
  std::atomic<Duration> time_to_save_{};
};

}  // namespace space::shim
