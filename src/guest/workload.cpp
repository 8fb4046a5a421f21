#include "guest/workload.h"

#include <sys/statvfs.h>

#include <algorithm>
#include <array>
#include <boost/container_hash/hash.hpp>
#include <csignal>

#include "base/files.h"
#include "base/limits.h"
#include "guest/kernel.h"

namespace space::guest {
namespace {

constexpr std::string_view kCgroup = "/sys/fs/cgroup/workload/";
constexpr uint64_t kReservedMemory = limits::kAllJournalsBytes + 16 * kMiB;
// More than a forked shell takes, so that a fork bomb runs out of processes before it runs out of memory.
constexpr uint64_t kMemoryPerTask = 512 * kKiB;
constexpr uint64_t kWorthKillingBytes = 16 * kMiB;
constexpr Duration kFreeingTime = 2s;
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

// From eth0's line of /proc/net/dev.
uint64_t link_figure(std::string_view table, size_t column) {
  constexpr std::string_view kLabel = " eth0:";
  const size_t at = table.find(kLabel);
  if (at == std::string_view::npos) return 0;
  std::vector<std::string_view> columns = split(table.substr(at + kLabel.size()), ' ');
  std::erase(columns, "");
  return column < columns.size() ? leading_number(columns[column]) : 0;
}

bool is_kernel_thread(const std::string& pid) {
  constexpr uint64_t kKernelThreadFlag = 0x200000;
  constexpr size_t kFlagsField = 7;  // After the name, which may hold anything.
  const std::string status = read_file(concat("/proc/", pid, "/stat")).value_or("");
  const auto fields = split(std::string_view(status).substr(status.rfind(')') + 1), ' ');
  return fields.size() > kFlagsField && (leading_number(fields[kFlagsField]) & kKernelThreadFlag) != 0;
}

}  // namespace

Result<Workload> Workload::create() {
  const uint64_t available = figure(TRY(read_file("/proc/meminfo")), "MemAvailable:") * kKiB;
  const uint64_t memory = available - std::min(kReservedMemory, available / 2);
  const uint64_t tasks = std::min(memory / kMemoryPerTask, figure_in("/proc/sys/kernel/pid_max") * 3 / 4);
  if (!is_on_gvisor) {
    TRY(write_file("/proc/sys/vm/oom_dump_tasks", "0"));  // A line for every process, at every kill.
    TRY(write_file("/proc/self/oom_score_adj", "-1000"));
  }
  TRY(write_file("/sys/fs/cgroup/cgroup.subtree_control", "+cpu +memory +pids"));
  TRY(make_folder(kCgroup, 0755));
  TRY(write_file(concat(kCgroup, "memory.max"), concat(memory)));
  TRY(write_file(concat(kCgroup, "pids.max"), concat(tasks)));

  Workload workload;
  workload.cgroup_ = TRY(open_file(kCgroup, O_RDONLY | O_DIRECTORY));
  if (!is_on_gvisor) workload.memory_events_ = TRY(open_file(concat(kCgroup, "memory.events"), O_RDONLY));
  return workload;
}

void Workload::note_memory_events() {
  std::array<char, 512> events{};
  const size_t size = read_at(memory_events_.get(), events, 0).value_or(0);
  const uint64_t kills = figure({events.data(), size}, "oom_kill ");
  if (kills > std::exchange(kills_, kills)) std::atomic_ref<Deadline>{last_kill_}.store(Steady::now());
}

bool Workload::just_ran_out_of_memory(Deadline since) {
  note_memory_events();
  return std::atomic_ref(last_kill_).load() >= std::max(since, after(-kKillToExitTime));
}

void Workload::free_memory(uint64_t bytes) {
  // What was killed gives its memory back a little later, and the host goes on asking meanwhile.
  const auto since_kill =
      Steady::now() - std::max(std::atomic_ref(last_kill_).load(), after(-kKillToExitTime));
  if (since_kill < kFreeingTime && bytes <= shortage_at_kill_) return;
  std::multimap<uint64_t, pid_t, std::greater<>> by_size;
  for (const std::string& name : list_folder("/proc").value_or(std::vector<std::string>())) {
    const pid_t pid = parse_integer<pid_t>(name).value_or(1);
    if (pid == 1) continue;
    const std::string pages = read_file(concat("/proc/", name, "/statm")).value_or("");
    const uint64_t resident = leading_number(std::string_view(pages).substr(pages.find(' ') + 1)) * 4 * kKiB;
    if (resident > 0) by_size.emplace(resident, pid);
  }
  if (since_kill < kFreeingTime && !by_size.empty() && by_size.begin()->first < kWorthKillingBytes) return;
  uint64_t freed = 0;
  for (const auto& [resident, pid] : by_size) {
    // Memory that no process has mapped, as in a memfd, is worth one small process each time.
    if (resident < kWorthKillingBytes && freed > 0) return;
    std::atomic_ref<Deadline>{last_kill_}.store(Steady::now());
    shortage_at_kill_ = bytes;
    ::kill(pid, SIGKILL);
    freed += resident;
    if (freed >= bytes) return;
  }
}

// By process, since root may have moved some out of the cgroup.
Result<protocol::WorkMark> Workload::mark() {
  size_t mark = 0;
  for (const std::string& name : TRY(list_folder("/proc"))) {
    const pid_t pid = parse_integer<pid_t>(name).value_or(1);
    if (pid == 1 || (!is_on_gvisor && is_kernel_thread(name))) continue;
    clockid_t clock = 0;
    timespec used{};
    if (::clock_getcpuclockid(pid, &clock) == 0) ::clock_gettime(clock, &used);
    boost::hash_combine(mark, std::array<int64_t, 3>{pid, used.tv_sec, used.tv_nsec});
  }
  return protocol::WorkMark{mark};
}

Result<protocol::Usage> Workload::usage() {
  const std::string memory = TRY(read_file("/proc/meminfo"));
  const std::string cpu = TRY(read_file("/sys/fs/cgroup/cpu.stat"));
  const std::string links = read_file("/proc/net/dev").value_or("");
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
      .network_tx_bytes = link_figure(links, 8),
      .network_rx_bytes = link_figure(links, 0),
  };
}

}  // namespace space::guest
