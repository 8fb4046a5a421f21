// Divides something scarce among clients. Each may hold three times as much as it leaves free, so one alone
// gets three quarters, and however much the others hold, a newcomer finds some.
#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "base/clock.h"

namespace space::http {

// Safe from any thread.
class Shares {
  struct GiveBack {
    std::string client;
    size_t amount;

    void operator()(Shares* shares) const;
  };

 public:
  // Given back when dropped. It must not outlive its Shares.
  using Part = std::unique_ptr<Shares, GiveBack>;

  explicit Shares(size_t total) : total_(total), free_(total) {}

  // The most that a client can ever hold.
  size_t largest() const { return total_ * kHeldForEachFree / (kHeldForEachFree + 1); }
  // Null if the client's share has no room for it by the deadline.
  Part take(const std::string& client, size_t amount, Deadline deadline = {});

 private:
  static constexpr size_t kHeldForEachFree = 3;

  const size_t total_;
  std::mutex mutex_;
  std::condition_variable freed_;
  size_t free_;
  std::map<std::string, size_t> held_;
};

}  // namespace space::http
