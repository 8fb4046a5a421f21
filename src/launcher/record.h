// What the launcher keeps about one machine. Its folder is made before all else and removed after all else,
// so the folders are the list of machines that have anything left.
#pragma once

#include <string>

#include "base/files.h"
#include "launcher/process.h"

namespace space::launcher {

class Record {
 public:
  // Fails with invalid unless `machine_id` is one.
  static Result<Record> of(const fs::path& machines, const std::string& machine_id);

  const fs::path& folder() const { return folder_; }
  fs::path console() const { return folder_ / "console"; }
  // The VMM's wait status, in decimal. Empty until it has ended.
  fs::path wait_status() const { return folder_ / "wait-status"; }
  // Its pid, in decimal: see timer_threads.h.
  fs::path timer_thread() const { return folder_ / "timer-thread"; }

  // Held until the descriptor closes. Fails with not_found if the record is gone, or goes during the wait.
  Result<Fd> lock(Deadline deadline) const;

  Status set_keeper(pid_t pid, const ProcessFacts& facts) const;
  // Fails with not_found if it has ended, whoever has its pid now.
  Result<HostProcess> keeper() const;

 private:
  explicit Record(fs::path folder) : folder_(std::move(folder)) {}

  fs::path folder_;
};

}  // namespace space::launcher
