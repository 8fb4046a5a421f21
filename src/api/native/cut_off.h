// Ends the connection of a revoked session whose client has stopped reading.
#pragma once

#include <condition_variable>
#include <functional>
#include <stop_token>
#include <system_error>
#include <thread>

#include "http/server.h"

namespace space::api::native {

// A client that reads is told why its stream ends, and the handler has returned before the time is up.
class CutOff {
 public:
  CutOff(http::Exchange& exchange, const std::stop_token& revoked)
      : exchange_(exchange), on_revocation_(revoked, [this] { start_timer(); }) {}

 private:
  static constexpr Duration kFarewellTime = 5s;

  void start_timer() {
    try {
      timer_ = std::jthread([this](const std::stop_token& handled) {
        std::mutex mutex;
        std::unique_lock lock(mutex);
        std::condition_variable_any().wait_for(lock, handled, kFarewellTime, [] { return false; });
        if (!handled.stop_requested()) exchange_.abort();
      });
    } catch (const std::system_error&) {
      exchange_.abort();
    }
  }

  http::Exchange& exchange_;
  std::jthread timer_;
  std::stop_callback<std::function<void()>> on_revocation_;
};

}  // namespace space::api::native
