// A VM with no jail, cgroup, gateway, database or HTTP: the VMM, its files, and a socket to the agent.
#pragma once

#include <string>
#include <vector>

#include "bare.h"
#include "system.h"

namespace space::baseline {

struct Source {
  std::string snapshot;              // Its folder, on a file system that can reflink.
  std::vector<std::string> command;  // QEMU and its arguments, or just Firecracker.

  bool is_firecracker() const { return command.size() == 1; }
};

// Snapshots and QEMU's arguments name their files by fixed paths. This gives the process a view of the host
// in which those paths exist.
void make_paths();

class BareVm final : public Bare {
 public:
  // Moves this process into a new network with the VM's taps. That is not timed.
  explicit BareVm(Source source);
  BareVm(const BareVm&) = delete;
  BareVm& operator=(const BareVm&) = delete;
  ~BareVm() override;

  // From cloning the disk until the agent has set the guest's clock.
  double restore() override;
  double run(const std::string& argv) override;
  // Over raw TCP.
  double upload(size_t bytes) override;
  double download(size_t bytes) override;
  double stop_and_copy() override;

 private:
  void start_vmm(const File& disk);
  std::string ask_qemu(const std::string& command, const std::string& arguments = "{}");
  void ask_firecracker(const std::string& method_and_path, const std::string& body);
  void send_to_agent(const std::string& verb, const std::string& body);
  std::string next_agent_message();
  void begin_command(const std::string& argv);
  void await_exit();
  File connect_cat(const std::string& redirections);

  Source source_;
  File workload_tap_;
  File agent_tap_;
  File copy_;
  File monitor_;
  File agent_;
  std::string from_monitor_;
  std::string from_agent_;
  pid_t pid_ = 0;
  int commands_ = 0;
};

}  // namespace space::baseline
