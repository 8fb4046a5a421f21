// Lets a few at a time do heavy work, in the order in which they came.
#pragma once

#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>

#include "base/clock.h"

namespace space {

class Turnstile {
 public:
  // Dropping it lets the next one in.
  using Pass = std::shared_ptr<const void>;

  // Whoever stays longer than `counted_for` makes room all the same, so a guest that hangs holds up nobody.
  Turnstile(size_t width, Duration counted_for) : width_(width), counted_for_(counted_for) {}

  // After that long it goes in all the same.
  Pass enter(Duration longest_wait);
  size_t waiting();

 private:
  const size_t width_;
  const Duration counted_for_;
  std::mutex mutex_;
  std::list<std::condition_variable> queue_;  // Only the first looks for room.
  std::list<Deadline> inside_;                // When each stops counting, rising.
};

}  // namespace space
