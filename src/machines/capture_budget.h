// The memory that captures may use at once.
#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <mutex>

#include "base/clock.h"
#include "base/result.h"

namespace space::machines {

class CaptureBudget {
 public:
  // Given back when the last copy is dropped.
  using Loan = std::shared_ptr<const void>;

  // `limit` gives the bytes that may be on loan in all.
  explicit CaptureBudget(std::function<uint64_t()> limit) : limit_(std::move(limit)) {}

  // First come, first served. More than the limit is lent only alone, since a sandbox that could never be
  // suspended would never give its own memory back. Fails with no_capacity at the deadline.
  Result<Loan> borrow(uint64_t bytes, Deadline deadline);
  size_t waiting();

 private:
  std::function<uint64_t()> limit_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<uint64_t> queue_;
  uint64_t lent_ = 0;
};

}  // namespace space::machines
