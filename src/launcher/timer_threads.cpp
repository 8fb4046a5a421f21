#include "launcher/timer_threads.h"

#include <algorithm>
#include <ctime>

#include "base/log.h"

namespace space::launcher {
namespace {

constexpr Duration kTimerLookPeriod = 1s;
constexpr Duration kMostUnchargedTime = 2ms;
constexpr pid_t kParentOfKernelThreads = 2;
// In place of a thread's pid, once nothing is left to do for it.
constexpr pid_t kSettled = 0;

std::vector<pid_t> all_pids() {
  std::vector<pid_t> pids;
  for (const std::string& name : list_folder("/proc").value_or(std::vector<std::string>())) {
    if (const auto pid = parse_integer<pid_t>(name)) pids.push_back(*pid);
  }
  return pids;
}

Result<pid_t> find_timer_thread(const Record& record, std::vector<pid_t> candidates) {
  const pid_t keeper = TRY(record.keeper()).pid();
  // It was started soon after the keeper.
  std::ranges::sort(candidates, {}, [&](pid_t pid) { return static_cast<uint32_t>(pid - keeper); });
  const std::string name = concat("kvm-pit/", keeper);
  for (const pid_t pid : candidates) {
    const Result<HostProcess> thread = HostProcess::open(pid);
    if (thread && thread->facts().parent == kParentOfKernelThreads && thread->facts().name == name)
      return pid;
  }
  return fail(Code::not_found, name, " is not in sight: run the server in the host's PID namespace");
}

bool is_known_to_be_idle(pid_t thread) {
  clockid_t clock{};
  timespec used{};
  if (::clock_getcpuclockid(thread, &clock) != 0 || ::clock_gettime(clock, &used) < 0) return false;
  return std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec) < kMostUnchargedTime;
}

// It only saves work, so it gives way to a destroy.
void note_timer_thread(const Record& record, pid_t thread) {
  if (const Result<Fd> held = record.lock(Steady::now()))
    std::ignore = write_file(record.timer_thread(), concat(thread));
}

}  // namespace

void TimerThreads::add(const std::string& machine_id) {
  const Result<Record> record = Record::of(records_, machine_id);
  if (!record || !record->keeper()) return;
  if (machine_ids_.empty()) {
    next_look_ = after(kTimerLookPeriod);
    batch_due_ = after(kTimerBatchPeriod);
  }
  machine_ids_.insert(machine_id);
  // An earlier launcher may have given up on it.
  ::unlink(record->timer_thread().c_str());
}

void TimerThreads::look_if_due(const std::function<bool(const std::function<void()>& work)>& delegate) {
  if (Steady::now() < next_look_) return;
  const Which which = Steady::now() < batch_due_ ? Which::working : Which::all;
  if (delegate([&] { confine(which); }) && which == Which::all) machine_ids_.clear();
  next_look_ = machine_ids_.empty() ? kNever : after(kTimerLookPeriod);
}

void TimerThreads::confine(Which which) const {
  for (const std::string& id : machine_ids_) {
    const Result<Record> record = Record::of(records_, id);
    if (!record || !record->keeper()) continue;
    const Status done = confine_one(id, *record, which);
    if (done) continue;
    note_timer_thread(*record, kSettled);
    // If the VM is being destroyed, its thread is rightly gone.
    if (record->lock(after(kTimerLookPeriod)) && record->keeper())
      log::warning("the timer thread of ", id, " has no processor limit: ", done.error().message);
  }
}

Status TimerThreads::confine_one(const std::string& machine_id, const Record& record, Which which) const {
  const std::optional<pid_t> noted = parse_integer<pid_t>(read_file(record.timer_thread()).value_or(""));
  if (noted == kSettled) return {};
  // A noted number may be a stranger's by now, so it is checked too.
  const pid_t thread = TRY(find_timer_thread(record, noted ? std::vector{*noted} : all_pids()));
  if (!noted) note_timer_thread(record, thread);
  if (which == Which::working && is_known_to_be_idle(thread)) return {};
  TRY(cgroups_.move_into(machine_id, thread));
  note_timer_thread(record, kSettled);
  return {};
}

}  // namespace space::launcher
