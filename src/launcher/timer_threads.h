// KVM gives a guest's interval timer a kernel thread, which starts outside the machine's processor limit.
// Moving it takes a lock that stalls every fork and every cgroup of the host for an RCU grace period. Linux
// guests leave that timer off, so a thread is moved once it has worked, and the idle ones all together.
#pragma once

#include <functional>
#include <set>
#include <string>

#include "launcher/cgroups.h"
#include "launcher/record.h"

namespace space::launcher {

// The longest that an idle one is left where it is.
inline constexpr Duration kTimerBatchPeriod = 60s;

// The machines whose threads may not have been moved yet. What is known of each is in its record, so a copy
// of this can do the work in another process. A failure is logged, as nobody waits for it.
class TimerThreads {
 public:
  TimerThreads(fs::path records, Cgroups cgroups)
      : records_(std::move(records)), cgroups_(std::move(cgroups)) {}

  void add(const std::string& machine_id);

  Deadline next_look() const { return next_look_; }
  // Once that time has come, `delegate` gets the work of one look, and says whether it will be done.
  void look_if_due(const std::function<bool(const std::function<void()>& work)>& delegate);

  enum class Which : uint8_t { working, all };
  void confine(Which which) const;

 private:
  Status confine_one(const std::string& machine_id, const Record& record, Which which) const;

  fs::path records_;
  Cgroups cgroups_;
  std::set<std::string> machine_ids_;
  Deadline next_look_ = kNever;
  Deadline batch_due_ = kNever;
};

}  // namespace space::launcher
