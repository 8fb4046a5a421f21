// What the conformance tests stand on. Every runtime passes them: SPACE_RUNTIME names it (emulated
// by default), SPACE_FIRECRACKER names Firecracker's program, and SPACE_CACHE_DIR holds the base image.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/testing.h"
#include "protocol/agent_client.h"
#include "runtime/runtime.h"

namespace space::conformance {

using testing::must;

inline constexpr runtime::Size kSize{.vcpus = 1, .memory_mib = 256};
// Long enough for a guest inside an emulated guest, on a busy machine.
inline constexpr Duration kPatience = 5min;

struct Guest {
  runtime::MachineSpec spec;
  std::unique_ptr<runtime::Vm> vm;
  std::unique_ptr<protocol::AgentClient> agent;

  // What a script prints, run as root. It must succeed.
  std::string run(const std::string& script) const;
  // Does not wait for it.
  void start(const std::string& script) const;
};

// The part that the real server plays: it has dropped root.
class Server {
 public:
  explicit Server(runtime::RateLimits limits);

  launcher::Launcher& launcher() { return *launcher_; }
  runtime::Runtime& runtime() { return *runtime_; }

  runtime::MachineSpec spec_of(const std::string& id) const;
  // Of a guest that has just booted.
  runtime::SnapshotFiles template_files() const;
  runtime::SnapshotFiles new_snapshot_folder() const;

  // A machine's folder with the snapshot's disk in it.
  runtime::MachineSpec prepare(const runtime::SnapshotFiles& from, const std::string& id) const;
  runtime::Kernel kernel() const;
  // Each gives a guest that has been greeted.
  Guest boot(const fs::path& from);
  Guest restore(const runtime::SnapshotFiles& from, const std::string& id = new_machine_id());
  Guest greet(const runtime::MachineSpec& spec, std::unique_ptr<runtime::Vm> vm);

  runtime::SnapshotFiles capture(const Guest& guest,
                                 runtime::AfterCapture then = runtime::AfterCapture::run) const;
  void destroy_all();

  static std::string new_machine_id();

 private:
  std::unique_ptr<launcher::Launcher> launcher_;
  std::unique_ptr<runtime::Runtime> runtime_;
};

std::string runtime_name();
inline bool is_gvisor() {
  return runtime_name() == "gvisor";
}
launcher::Options launcher_options();

// Runs `work` as a server in a process of its own, and gives its wait status. Its machines outlive it.
// `meanwhile` runs here, as root, with the server's pid.
int run_server(const std::function<void(Server&)>& work, const std::function<void(pid_t)>& meanwhile = {},
               runtime::RateLimits limits = {});
// The same, for one that must end well.
void as_server(const std::function<void(Server&)>& work, runtime::RateLimits limits = {});

// Each is empty once the process has gone.
std::string proc_file(pid_t pid, std::string_view name);
std::string status_field(pid_t pid, std::string_view name);
// The living processes in a machine's cgroup, without the kernel's threads.
std::vector<pid_t> processes_of(const std::string& id);
// Under gVisor, its kernel.
pid_t vmm_of(const std::string& id);
// The folder that holds this data folder's cgroups, in each hierarchy that has one.
std::vector<fs::path> cgroups_of_the_data_folder();

// A script that fills the same 96 MiB of a guest's memory, /dev/shm/ballast, with this letter.
std::string fill_memory(char letter);

// Whether `holds` came true within kPatience.
bool eventually(const std::function<bool()>& holds);

class Conformance : public ::testing::Test {
 protected:
  void TearDown() override { as_server(&Server::destroy_all); }
};

}  // namespace space::conformance
