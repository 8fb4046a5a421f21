#include "guest/workload.h"

#include <sys/statvfs.h>

#include <algorithm>
#include <array>

#include "base/files.h"
#include "base/limits.h"

namespace space::guest {
namespace {

constexpr std::string_view kCgroup = "/sys/fs/cgroup/workload/";
constexpr uint64_t kReservedMemory = limits::kAllJournalsBytes + 16 * kMiB;
// More than a forked shell takes, so that a fork bomb runs out of processes before it runs out of memory.
constexpr uint64_t kMemoryPerTask = 512 * kKiB;
// How long a shell may take to exit after the kernel has killed its child.
constexpr Duration kKillToExitTime = 10s;

uint64_t leading_number(std::string_view text) {
  text = trim(text);
  return parse_integer<uint64_t>(text.substr(0, text.find(' '))).value_or(0);
}

// From lines of "<label> <number>".
uint64_t figure(std::string_view table, std::string_view label) {
  for (const std::string_view line : split(table, '\n')) {
    if (line.starts_with(label)) return leading_number(line.substr(label.size()));
  }
  return 0;
}

// Zero if the workload has removed what the file describes.
uint64_t figure_in(const fs::path& path) {
  return leading_number(read_file(path).value_or(""));
}

}  // namespace

Result<Workload> Workload::create() {
  const uint64_t available = figure(TRY(read_file("/proc/meminfo")), "MemAvailable:") * kKiB;
  const uint64_t memory = available - std::min(kReservedMemory, available / 2);
  const uint64_t tasks = std::min(memory / kMemoryPerTask, figure_in("/proc/sys/kernel/pid_max") * 3 / 4);
  TRY(write_file("/proc/sys/vm/oom_dump_tasks", "0"));  // A line for every process, at every kill.
  TRY(write_file("/proc/self/oom_score_adj", "-1000"));
  TRY(write_file("/sys/fs/cgroup/cgroup.subtree_control", "+cpu +memory +pids"));
  TRY(make_folder(kCgroup, 0755));
  TRY(write_file(concat(kCgroup, "memory.max"), concat(memory)));
  TRY(write_file(concat(kCgroup, "pids.max"), concat(tasks)));

  Workload workload;
  workload.cgroup_ = TRY(open_file(kCgroup, O_RDONLY | O_DIRECTORY));
  workload.memory_events_ = TRY(open_file(concat(kCgroup, "memory.events"), O_RDONLY));
  return workload;
}

void Workload::note_memory_events() {
  std::array<char, 512> events{};
  const size_t size = read_at(memory_events_.get(), events, 0).value_or(0);
  const uint64_t kills = figure({events.data(), size}, "oom_kill ");
  if (kills > std::exchange(kills_, kills)) last_kill_ = Steady::now();
}

bool Workload::just_ran_out_of_memory(Deadline since) {
  note_memory_events();
  return last_kill_ >= std::max(since, after(-kKillToExitTime));
}

Result<protocol::Usage> Workload::usage() {
  const std::string memory = TRY(read_file("/proc/meminfo"));
  const std::string cpu = TRY(read_file("/sys/fs/cgroup/cpu.stat"));
  struct statvfs disk{};
  TRY(check(::statvfs("/", &disk), "measure the disk"));
  return protocol::Usage{
      .cpu_usage_usec = figure(cpu, "usage_usec "),
      .memory_total = figure(memory, "MemTotal:") * kKiB,
      .memory_used = (figure(memory, "MemTotal:") - figure(memory, "MemAvailable:")) * kKiB,
      .memory_cached = figure(memory, "Cached:") * kKiB,
      .disk_total = disk.f_blocks * disk.f_frsize,
      .disk_used = (disk.f_blocks - disk.f_bfree) * disk.f_frsize,
      .pids_max = figure_in(concat(kCgroup, "pids.max")),
      .pids_current = figure_in(concat(kCgroup, "pids.current")),
      .network_tx_bytes = figure_in("/sys/class/net/eth0/statistics/tx_bytes"),
      .network_rx_bytes = figure_in("/sys/class/net/eth0/statistics/rx_bytes"),
  };
}

}  // namespace space::guest
