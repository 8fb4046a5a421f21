// Answers an agent's ReadFile and WalkFiles from a VM's disk, with no VM.
//
// The disk is hostile, so each connection is to a process of its own that can do nothing but read the disk
// and answer. What it says is a guest's word.
#pragma once

#include <span>
#include <stop_token>

#include "base/tasks.h"
#include "protocol/agent_client.h"

namespace space::templates {

class DiskReader {
 public:
  // Nobody may write to the disk meanwhile. `default_user` is as in a greeting.
  DiskReader(Fd disk, std::string default_user);
  ~DiskReader() { end(); }

  protocol::AgentClient& agent() { return agent_; }
  // Breaks every call, and kills the processes. Safe from any thread.
  void end();

 private:
  Result<Socket> start_process();

  Fd disk_;
  std::string default_user_;
  std::stop_source stop_;
  Tasks processes_;
  protocol::AgentClient agent_;
};

// Run under this name, the program is such a process. The disk is its descriptor 3, the connection is 4, and
// its one argument is the default user.
inline constexpr std::string_view kDiskReaderProgramName = "space-disk-reader";
[[noreturn]] void disk_reader_main(std::span<const std::string> arguments);

}  // namespace space::templates
