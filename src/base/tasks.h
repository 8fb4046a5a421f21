// Threads that never outlive their owner.
#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <thread>
#include <vector>

#include "base/clock.h"
#include "base/log.h"

namespace space {

// Runs each task on a thread of its own, and waits for them all when dropped.
class Tasks {
 public:
  Tasks() = default;
  ~Tasks() { wait(); }

  // Fails with no_capacity if the system has no thread to give.
  Status spawn(std::move_only_function<void()> task);
  // Whether all tasks had ended by the deadline.
  bool wait(Deadline deadline = kNever);
  size_t running() const;

 private:
  using Threads = std::list<std::jthread>;

  void retire(Threads::iterator self);

  mutable std::mutex mutex_;
  std::condition_variable ended_;
  Threads running_;
  // Not yet joined. A thread's own data, such as OpenSSL's, outlasts its task.
  Threads retired_;
};

// Runs both, at once if a thread can be had, and waits for both.
inline void side_by_side(const std::function<void()>& here, const std::function<void()>& beside) {
  Tasks helper;
  const bool has_thread = helper.spawn(beside).has_value();
  here();
  if (!has_thread) beside();
}

// Calls `work` with each index below `count`, on up to `width` threads, and waits for all.
void in_parallel(size_t count, size_t width, const std::function<void(size_t)>& work);

// The same, but begins no more after a failure, and gives that.
Status until_failure(size_t count, size_t width, const std::function<Status(size_t)>& work);

// Calls `work` on its own thread, once each period and soon after each nudge, until dropped.
class Periodic {
 public:
  Periodic(Duration period, std::function<void()> work);

  void nudge();

 private:
  std::mutex mutex_;
  std::condition_variable_any woken_;
  bool nudged_ = false;
  std::jthread thread_;
};

// Work on many things at once, where one's failure must not keep the rest from being tried.
// Calls `work` with each item, on up to `width` threads, and gives the failure of the first that had one.
template <typename Item, typename Work>
Status try_each(const std::vector<Item>& items, size_t width, const Work& work) {
  std::vector<Status> outcomes(items.size());
  in_parallel(items.size(), width, [&](size_t i) { outcomes[i] = work(items[i]); });
  for (const Status& outcome : outcomes) TRY(outcome);
  return {};
}

// Background work that may fail at every turn for as long as an outage lasts.
// Does `work` once each period until dropped, and logs only the first of a run of failures.
class Duty {
 public:
  Duty(Duration period, std::string doing, std::function<Status()> work)
      : turns_(period, [what = std::move(doing), run = std::move(work), worked = true]() mutable {
          const Status done = run();
          if (std::exchange(worked, done.has_value())) log::if_failed(done, what);
        }) {}

 private:
  Periodic turns_;
};

}  // namespace space
