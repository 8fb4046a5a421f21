#include "gateway/jailed/splice.h"

#include <fcntl.h>
#include <poll.h>

#include <array>
#include <tuple>

#include "base/files.h"
#include "gateway/jailed/meter.h"

namespace space::gateway {
namespace {

class Direction {
 public:
  Direction(const Socket& from, const Socket& to, uint64_t& moved)
      : from_(from.descriptor()), to_(to.descriptor()), moved_(moved) {}

  Status open() {
    std::tie(out_, in_) = TRY(make_pipe());
    return check(::fcntl(from_, F_SETFL, O_NONBLOCK), "fcntl");
  }

  // Does what can be done without waiting for a socket.
  Status advance(Context& context) {
    if (ended_) return {};
    if (held_ == 0) {
      const ssize_t got =
          ::splice(from_, nullptr, in_.get(), nullptr, context.piece_bytes(), SPLICE_F_NONBLOCK);
      if (got < 0) return unless_would_block("receive");
      if (got == 0) {
        ended_ = true;
        ::shutdown(to_, SHUT_WR);
        return {};
      }
      held_ = got;
      context.pace(held_);
    }
    const ssize_t sent = ::splice(out_.get(), nullptr, to_, nullptr, held_, SPLICE_F_NONBLOCK);
    if (sent < 0) return unless_would_block("send");
    held_ -= sent;
    moved_ += sent;
    return {};
  }

  bool ended() const { return ended_; }
  bool is_untouched() const { return !ended_ && held_ == 0 && moved_ == 0; }

  pollfd awaited() const {
    // Once its source has ended, a direction waits only to hear that the source has gone altogether.
    if (ended_) return {.fd = hung_up_ ? -1 : from_};
    return held_ == 0 ? pollfd{.fd = from_, .events = POLLIN} : pollfd{.fd = to_, .events = POLLOUT};
  }

  Status on_event(Context& context, short events) {
    if (!ended_) return advance(context);
    hung_up_ = true;
    if ((events & POLLERR) != 0) return fail(Code::unavailable, "the connection was reset");
    return {};
  }

 private:
  static Status unless_would_block(std::string_view doing) {
    if (errno == EAGAIN || errno == EINTR) return {};
    return fail_errno(doing);
  }

  int from_;
  int to_;
  uint64_t& moved_;
  Fd in_;
  Fd out_;
  size_t held_ = 0;
  bool ended_ = false;
  bool hung_up_ = false;
};

}  // namespace

Status splice_both_ways(Context& context, const Socket& guest, const Socket& upstream, EgressRecord& record,
                        const std::function<Status(std::string_view)>& check_reply) {
  Direction outward(guest, upstream, record.bytes_sent);
  Direction inward(upstream, guest, record.bytes_received);
  TRY(outward.open());
  TRY(inward.open());
  Meter meter(context, record);
  while (!outward.ended() || !inward.ended()) {
    const bool unreported = meter.update(record.bytes_sent, record.bytes_received);
    const int wait = unreported ? static_cast<int>(Meter::kInterval.count()) : -1;
    std::array awaited{outward.awaited(), inward.awaited()};
    if (::poll(awaited.data(), awaited.size(), wait) < 0 && errno != EINTR) return fail_errno("poll");
    if (awaited[0].revents != 0) TRY(outward.on_event(context, awaited[0].revents));
    if (awaited[1].revents == 0) continue;
    if (inward.is_untouched()) {
      std::array<char, 16> first{};
      const ssize_t size = ::recv(upstream.descriptor(), first.data(), first.size(), MSG_PEEK);
      if (size < 0 && errno == EAGAIN) continue;
      if (size < 0) return fail_errno("receive");
      TRY(check_reply({first.data(), static_cast<size_t>(size)}));
    }
    TRY(inward.on_event(context, awaited[1].revents));
  }
  return {};
}

}  // namespace space::gateway
