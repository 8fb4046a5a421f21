// Processes, named in ways that a reused pid cannot confuse.
#pragma once

#include <linux/sched.h>

#include <string>
#include <vector>

#include "base/clock.h"
#include "base/files.h"

namespace space::launcher {

struct ProcessFacts {
  std::string name;
  pid_t parent = 0;
  uint64_t started = 0;  // In clock ticks since boot.
};

// Reads the text of /proc/PID/stat.
Result<ProcessFacts> parse_process_facts(std::string_view stat);

// One process, for as long as this object lives.
class HostProcess {
 public:
  // Fails with not_found if it has ended.
  static Result<HostProcess> open(pid_t pid);

  pid_t pid() const { return pid_; }
  const ProcessFacts& facts() const { return facts_; }
  // A path beneath its folder in /proc.
  Result<Fd> open_file(const std::string& name, int flags) const;
  void kill() const;
  Status wait_until_ended(Deadline deadline) const;

  // Readable once it has ended.
  int descriptor() const { return handle_.get(); }
  Fd release() { return std::move(handle_); }

 private:
  pid_t pid_ = 0;
  Fd handle_;
  Fd folder_;
  ProcessFacts facts_;
};

// The caller's pid as the host sees it, even from inside a new PID namespace.
Result<pid_t> outer_pid();

// As fork(2). Only for a process with one thread.
Result<pid_t> clone_process(clone_args arguments);

// Closes all descriptors but these.
void close_all_except(std::vector<int> kept);

}  // namespace space::launcher
