#include "base/turnstile.h"

namespace space {

Turnstile::Pass Turnstile::enter(Duration longest_wait) {
  const Deadline deadline = after(longest_wait);
  std::unique_lock lock(mutex_);
  const auto own = queue_.emplace(queue_.end());
  own->wait_until(lock, deadline, [&] { return queue_.begin() == own; });
  while (inside_.size() >= width_) {
    const Deadline room_at =
        std::min(deadline, *std::next(inside_.rbegin(), static_cast<std::ptrdiff_t>(width_) - 1));
    if (room_at <= Steady::now()) break;
    own->wait_until(lock, room_at);
  }
  queue_.erase(own);
  if (!queue_.empty()) queue_.front().notify_one();
  return {this, [place = inside_.insert(inside_.end(), after(counted_for_))](Turnstile* self) {
            const std::scoped_lock leaving(self->mutex_);
            self->inside_.erase(place);
            if (!self->queue_.empty()) self->queue_.front().notify_one();
          }};
}

size_t Turnstile::waiting() {
  const std::scoped_lock lock(mutex_);
  return queue_.size();
}

}  // namespace space
