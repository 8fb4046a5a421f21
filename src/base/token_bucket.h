#pragma once

#include <algorithm>
#include <mutex>

#include "base/clock.h"

namespace space {

// Starts full. Safe from any thread.
class TokenBucket {
 public:
  struct Rate {
    double per_second = 0;
    double burst = 0;
  };

  bool take(const Rate& rate, Deadline now = Steady::now()) {
    const std::scoped_lock lock(mutex_);
    refill(rate, now);
    if (spent_ + 1 > rate.burst) return false;
    spent_ += 1;
    return true;
  }

  // Takes `amount` on credit, and says how long to wait until that is paid off.
  Duration borrow(double amount, const Rate& rate, Deadline now = Steady::now()) {
    const std::scoped_lock lock(mutex_);
    refill(rate, now);
    spent_ += amount;
    return Duration(static_cast<int64_t>(std::max(0.0, spent_ - rate.burst) / rate.per_second * 1000));
  }

 private:
  void refill(const Rate& rate, Deadline now) {
    if (now <= refilled_) return;
    spent_ = std::max(0.0, spent_ - std::chrono::duration<double>(now - refilled_).count() * rate.per_second);
    refilled_ = now;
  }

  std::mutex mutex_;
  double spent_ = 0;
  Deadline refilled_;
};

}  // namespace space
