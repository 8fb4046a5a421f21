#include "base/tasks.h"

#include <atomic>
#include <system_error>
#include <utility>

namespace space {

Status Tasks::spawn(std::move_only_function<void()> task) {
  const std::scoped_lock counting(mutex_);
  const auto self = running_.emplace(running_.end());
  try {
    *self = std::jthread([this, self, run = std::move(task)]() mutable {
      run();
      run = nullptr;  // What it captured must be gone before wait() returns.
      retire(self);
    });
  } catch (const std::system_error& error) {
    running_.erase(self);
    return fail(Code::no_capacity, "start a thread: ", error.what());
  }
  return {};
}

// It joins others before it can be joined, so that exits never queue behind one another.
void Tasks::retire(Threads::iterator self) {
  std::unique_lock lock(mutex_);
  Threads earlier = std::exchange(retired_, {});
  lock.unlock();
  earlier.clear();
  lock.lock();
  retired_.splice(retired_.end(), running_, self);
  ended_.notify_all();
}

bool Tasks::wait(Deadline deadline) {
  std::unique_lock lock(mutex_);
  if (!ended_.wait_until(lock, deadline, [&] { return running_.empty(); })) return false;
  retired_.clear();
  return true;
}

size_t Tasks::running() const {
  const std::scoped_lock lock(mutex_);
  return running_.size();
}

void in_parallel(size_t count, size_t width, const std::function<void(size_t)>& work) {
  std::atomic<size_t> next = 0;
  const auto take_work = [&] {
    for (size_t i = next++; i < count; i = next++) work(i);
  };
  Tasks helpers;
  // This thread works too, so all is done even if no other can be had.
  for (size_t started = 1; started < std::min(width, count) && helpers.spawn(take_work);) ++started;
  take_work();
}

Status until_failure(size_t count, size_t width, const std::function<Status(size_t)>& work) {
  std::atomic<bool> has_failed = false;
  Status first;
  in_parallel(count, width, [&](size_t i) {
    Status done = has_failed ? Status() : work(i);
    if (!done && !has_failed.exchange(true)) first = std::move(done);
  });
  return first;
}

Periodic::Periodic(Duration period, std::function<void()> work)
    : thread_([this, period, run = std::move(work)](const std::stop_token& stop) {
        while (true) {
          {
            std::unique_lock lock(mutex_);
            woken_.wait_for(lock, stop, period, [&] { return nudged_; });
            nudged_ = false;
          }
          if (stop.stop_requested()) return;
          run();
        }
      }) {}

void Periodic::nudge() {
  const std::scoped_lock lock(mutex_);
  nudged_ = true;
  woken_.notify_all();
}

}  // namespace space
