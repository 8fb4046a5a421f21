#pragma once

#include <poll.h>
#include <sys/eventfd.h>

#include <array>

#include "base/clock.h"
#include "base/fd.h"

namespace space::guest {

// Wakes a thread that waits on descriptors.
class Wakeup {
 public:
  static Result<Wakeup> make() {
    return Wakeup(TRY(own(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "make an eventfd")));
  }

  void ring() const { ::eventfd_write(event_.get(), 1); }
  void clear() const {
    eventfd_t count = 0;
    ::eventfd_read(event_.get(), &count);
  }
  int descriptor() const { return event_.get(); }

 private:
  explicit Wakeup(Fd event) : event_(std::move(event)) {}

  Fd event_;
};

// Waits for `wanted`, or until the patience is spent. Fails with unavailable once the `host` socket hangs up.
inline Status wait_while_connected(int host, pollfd wanted, Duration patience = Duration(-1)) {
  std::array watched{pollfd{.fd = host, .events = POLLRDHUP}, wanted};
  TRY(check(TEMP_FAILURE_RETRY(::poll(watched.data(), watched.size(), static_cast<int>(patience.count()))),
            "poll"));
  if (watched[0].revents != 0) return fail(Code::unavailable, "the host hung up");
  return {};
}

}  // namespace space::guest
