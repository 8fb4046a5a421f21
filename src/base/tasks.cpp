#include "base/tasks.h"

#include <atomic>
#include <system_error>

namespace space {

Status Tasks::spawn(std::move_only_function<void()> task) {
  const std::scoped_lock counting(mutex_);
  try {
    std::thread([this, run = std::move(task)]() mutable {
      run();
      run = nullptr;  // What it captured must be gone before wait() returns.
      const std::scoped_lock lock(mutex_);
      --running_;
      ended_.notify_all();
    }).detach();
  } catch (const std::system_error& error) {
    return fail(Code::no_capacity, "start a thread: ", error.what());
  }
  ++running_;
  return {};
}

bool Tasks::wait(Deadline deadline) {
  std::unique_lock lock(mutex_);
  return ended_.wait_until(lock, deadline, [&] { return running_ == 0; });
}

size_t Tasks::running() const {
  const std::scoped_lock lock(mutex_);
  return running_;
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
