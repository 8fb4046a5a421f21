#include "http/shares.h"

namespace space::http {

Shares::Part Shares::take(const std::string& client, size_t amount, Deadline deadline) {
  const auto fits = [&] {
    const auto found = held_.find(client);
    const size_t held = found == held_.end() ? 0 : found->second;
    return amount <= free_ && held + amount <= kHeldForEachFree * (free_ - amount);
  };
  GiveBack receipt{client, amount};
  std::unique_lock lock(mutex_);
  if (!freed_.wait_until(lock, deadline, fits)) return {};
  held_[client] += amount;
  free_ -= amount;
  return {this, std::move(receipt)};
}

void Shares::GiveBack::operator()(Shares* shares) const {
  const std::scoped_lock lock(shares->mutex_);
  shares->free_ += amount;
  shares->held_[client] -= amount;
  if (shares->held_[client] == 0) shares->held_.erase(client);
  shares->freed_.notify_all();
}

}  // namespace space::http
