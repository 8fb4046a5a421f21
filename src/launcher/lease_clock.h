// When the lease of a cluster's node runs out, in a file that its server writes and each VM's keeper reads.
//
// The keeper is the first process of the VM's jail, so the VM ends with it. That makes it a watchdog which
// needs no server, and which cannot be killed without killing the VM.
#pragma once

#include <atomic>
#include <memory>

#include "base/clock.h"
#include "base/files.h"

namespace space::launcher {

inline constexpr std::string_view kLeaseFile = "lease";

class LeaseClock {
 public:
  // Since this host's boot, with the time that it slept.
  static Duration uptime();

  // For the server. A file of an earlier boot may be far ahead, so extend it before any VM starts.
  static Result<LeaseClock> open_to_write(const fs::path& file);
  static Result<LeaseClock> open_to_read(const fs::path& file);

  void extend_to(Duration uptime) const { *ends_at_ = uptime.count(); }
  bool has_run_out() const { return uptime().count() >= *ends_at_; }

  // Ends the calling process, whatever it is doing, within kLeaseLookPeriod of the lease's end.
  Status end_process_with_lease() const;

 private:
  static Result<LeaseClock> map(int file, int protection);

  std::shared_ptr<std::atomic<int64_t>> ends_at_;
};

inline constexpr Duration kLeaseLookPeriod = 500ms;

}  // namespace space::launcher
