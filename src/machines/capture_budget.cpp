#include "machines/capture_budget.h"

#include "base/limits.h"

namespace space::machines {

Result<CaptureBudget::Loan> CaptureBudget::borrow(uint64_t bytes, Deadline deadline) {
  const uint64_t limit = limit_();
  std::unique_lock lock(mutex_);
  const auto place = queue_.insert(queue_.end(), bytes);
  const bool fits = changed_.wait_until(
      lock, deadline, [&] { return place == queue_.begin() && (lent_ == 0 || lent_ + bytes <= limit); });
  queue_.erase(place);
  changed_.notify_all();
  if (!fits)
    return fail(Code::no_capacity, "not enough memory: other snapshots are using ", lent_ / kMiB, " MiB");
  lent_ += bytes;
  return Loan(this, [bytes](CaptureBudget* self) {
    const std::scoped_lock relock(self->mutex_);
    self->lent_ -= bytes;
    self->changed_.notify_all();
  });
}

size_t CaptureBudget::waiting() {
  const std::scoped_lock lock(mutex_);
  return queue_.size();
}

}  // namespace space::machines
