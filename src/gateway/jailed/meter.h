#pragma once

#include <mutex>

#include "gateway/jailed/context.h"

namespace space::gateway {

// Reports the bytes of something that is still open, since a guest can see to it that the end never comes.
// Safe from any thread.
class Meter {
 public:
  static constexpr Duration kInterval = 1s;

  Meter(Context& context, EgressRecord started) : context_(context), record_(std::move(started)) {
    record_.open = true;
  }

  void set_status(int status) {
    const std::scoped_lock lock(mutex_);
    record_.status = status;
    // From here on it is a WebSocket, which the log counts as a connection.
    if (status == 101) context_.record(record_);
  }

  // Takes the totals so far, and says whether some have yet to be reported.
  bool update(uint64_t sent, uint64_t received) {
    const std::scoped_lock lock(mutex_);
    if (sent + received <= reported_) return false;
    if (Steady::now() < due_) return true;
    due_ = after(kInterval);
    reported_ = sent + received;
    record_.bytes_sent = sent;
    record_.bytes_received = received;
    context_.record(record_);
    return false;
  }

 private:
  Context& context_;
  std::mutex mutex_;
  EgressRecord record_;
  uint64_t reported_ = 0;
  Deadline due_ = after(kInterval);
};

}  // namespace space::gateway
