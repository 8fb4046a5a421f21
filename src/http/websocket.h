#pragma once

#include <optional>
#include <string>

#include "base/clock.h"

namespace space::http {

// One thread may receive while others send.
class WebSocket {
 public:
  struct Message {
    std::string bytes;
    bool binary = false;
  };

  virtual ~WebSocket() = default;

  // Nothing, once the peer has closed. After any failure, timed_out too, no more can be received.
  virtual Result<std::optional<Message>> receive(Deadline deadline) = 0;
  // A longer message fails `receive` with too_large. Call it between two of those.
  virtual void limit_messages(size_t bytes) = 0;
  virtual Status send_text(std::string_view text) = 0;
  virtual Status send_binary(std::string_view bytes) = 0;
  virtual Status ping() = 0;
  // Sends the closing frame and makes a waiting receive return soon.
  virtual void close() = 0;
  // Cuts the connection and wakes all who wait on it.
  virtual void abort() = 0;
};

}  // namespace space::http
