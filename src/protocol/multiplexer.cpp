#include "protocol/multiplexer.h"

#include <sys/epoll.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

namespace space::protocol {
namespace {

constexpr size_t kLinkHeaderBytes = 1 + sizeof(uint64_t);
constexpr size_t kCreditBytes = kStreamWindowBytes / 2;
// No stream has these numbers.
constexpr uint64_t kLinkTag = 0;
constexpr uint64_t kListenerTag = 1;
constexpr int kPacketsAtOnce = 16;

void put_header(char* into, LinkPacket kind, uint64_t number) {
  into[0] = static_cast<char>(kind);
  std::memcpy(into + 1, &number, sizeof number);
}

// A writer then seldom waits, and under gVisor every wait is dear.
void widen(const std::pair<Socket, Socket>& ends) {
  const int bytes = kStreamWindowBytes;
  for (const Socket* end : {&ends.first, &ends.second})
    ::setsockopt(end->descriptor(), SOL_SOCKET, SO_SNDBUF, &bytes, sizeof bytes);
}

// Its peer may read nothing until a write of its own has ended, and only room wakes a writer.
void refuse_writes(int socket) {
  ::shutdown(socket, SHUT_RD);
  std::array<char, 16384> unwanted;
  while (::recv(socket, unwanted.data(), unwanted.size(), MSG_DONTWAIT) > 0) {
  }
}

}  // namespace

void tell_short_of_memory(int link, uint64_t bytes) {
  std::array<char, kLinkHeaderBytes> packet{};
  put_header(packet.data(), LinkPacket::short_of_memory, bytes);
  ::send(link, packet.data(), packet.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
}

Status Multiplexer::run_host(int link, int listener, uint64_t first_stream) {
  Multiplexer host(link);
  host.listener_ = listener;
  host.next_id_ = (first_stream >> 1U) + kListenerTag + 1;
  return host.run();
}

Status Multiplexer::run_guest(int link, Guest guest) {
  Multiplexer own(link);
  own.guest_ = std::move(guest);
  return own.run();
}

Status Multiplexer::watch(int descriptor, uint64_t tag, uint32_t events, int operation) {
  epoll_event event{.events = events, .data = {.u64 = tag}};
  return check(::epoll_ctl(epoll_.get(), operation, descriptor, &event), "watch a stream");
}

Status Multiplexer::run() {
  incoming_.reset(new char[kLinkHeaderBytes + kLinkPacketBytes]);
  outgoing_.reset(new char[kLinkHeaderBytes + kLinkPacketBytes]);
  epoll_ = TRY(own(::epoll_create1(EPOLL_CLOEXEC), "make an epoll"));
  TRY(watch(link_, kLinkTag, EPOLLIN, EPOLL_CTL_ADD));
  if (listener_ >= 0) {
    TRY(watch(listener_, kListenerTag, EPOLLIN | EPOLLET, EPOLL_CTL_ADD));
    TRY(send(LinkPacket::hello, 0));
  }
  std::array<epoll_event, 64> events{};
  while (true) {
    const bool has_work = unsent_bytes_ == 0 && (has_callers_ || !ready_.empty());
    const int count = ::epoll_wait(epoll_.get(), events.data(), events.size(), has_work ? 0 : -1);
    for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
      const uint64_t tag = event.data.u64;
      if (tag == kLinkTag) {
        TRY(flush());
        TRY(receive());
      } else if (tag == kListenerTag) {
        has_callers_ = true;
      } else if (const auto found = streams_.find(tag); found != streams_.end()) {
        Stream& stream = found->second;
        stream.is_readable |= (event.events & (EPOLLIN | EPOLLHUP | EPOLLERR)) != 0;
        stream.has_hung_up |= (event.events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0;
        stream.is_deaf |= (event.events & (EPOLLHUP | EPOLLERR)) != 0;
        deliver(stream);
        queue(tag, stream);
      }
    }
    if (has_callers_ && unsent_bytes_ == 0) TRY(accept());
    for (size_t turns = ready_.size(); turns > 0 && unsent_bytes_ == 0; --turns) {
      const uint64_t id = ready_.front();
      ready_.pop_front();
      TRY(serve(id));
    }
  }
}

Status Multiplexer::add(uint64_t id, Fd socket) {
  TRY(watch(socket.get(), id, EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET, EPOLL_CTL_ADD));
  streams_[id].socket = std::move(socket);
  return {};
}

void Multiplexer::queue(uint64_t id, Stream& stream) {
  if (!std::exchange(stream.is_queued, true)) ready_.push_back(id);
}

Status Multiplexer::accept() {
  Fd caller(::accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  // Out of descriptors, the callers wait for the next one to come.
  has_callers_ = static_cast<bool>(caller);
  const uint64_t id = next_id_++;
  return caller && add(id, std::move(caller)) ? send(LinkPacket::open, id) : Status();
}

Status Multiplexer::receive() {
  for (int count = 0; count < kPacketsAtOnce; ++count) {
    const ssize_t got = ::recv(link_, incoming_.get(), kLinkHeaderBytes + kLinkPacketBytes, MSG_DONTWAIT);
    if (got < 0 && (errno == EAGAIN || errno == EINTR)) return {};
    TRY(check(got, "read the link"));
    if (static_cast<size_t>(got) < kLinkHeaderBytes) return fail(Code::unavailable, "the link has ended");
    uint64_t number = 0;
    std::memcpy(&number, &incoming_[1], sizeof number);
    take(static_cast<LinkPacket>(incoming_[0]), number,
         {&incoming_[kLinkHeaderBytes], got - kLinkHeaderBytes});
    // A small packet is mostly alone, and its answer should not wait for a look that finds nothing.
    if (static_cast<size_t>(got) < kLinkPacketBytes / 8) break;
  }
  return {};
}

void Multiplexer::take(LinkPacket kind, uint64_t id, std::string_view bytes) {
  if (guest_.serve && kind == LinkPacket::hello) return streams_.clear();
  if (guest_.serve && kind == LinkPacket::short_of_memory) return guest_.free_memory(id);
  if (guest_.serve && kind == LinkPacket::open) {
    Result<std::pair<Socket, Socket>> ends = Socket::pair();
    if (ends) widen(*ends);
    if (ends && add(id, ends->first.release())) return guest_.serve(std::move(ends->second));
    return queue(id, streams_[id] = {.is_deaf = true, .sent_end = true});
  }
  const auto found = streams_.find(id);
  if (found == streams_.end()) return;
  Stream& stream = found->second;
  if (kind == LinkPacket::credit) {
    stream.credit = std::min(stream.credit + kCreditBytes, kStreamWindowBytes);
  } else if (kind == LinkPacket::end || kind == LinkPacket::close) {
    stream.got_end = true;
    stream.got_close |= kind == LinkPacket::close;
  } else if (kind != LinkPacket::data || stream.got_end ||
             stream.arrived_bytes + stream.written + bytes.size() > kStreamWindowBytes) {
    stream.is_deaf = stream.sent_end = true;
  } else if (bytes.remove_prefix(stream.arrived.empty() ? pass_on(stream, bytes) : 0); !bytes.empty()) {
    // Joined, so that a peer's tiny packets cost no more than their bytes.
    if (stream.arrived.empty() || stream.arrived.back().size() >= kLinkPacketBytes / 8)
      stream.arrived.emplace_back();
    stream.arrived.back() += bytes;
    stream.arrived_bytes += bytes.size();
  }
  deliver(stream);
  queue(id, stream);
}

size_t Multiplexer::pass_on(Stream& stream, std::string_view bytes) {
  if (stream.is_deaf || bytes.empty()) return 0;
  const ssize_t sent = TEMP_FAILURE_RETRY(
      ::send(stream.socket.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL));
  stream.is_deaf = sent < 0 && errno != EAGAIN;
  stream.written += std::max<ssize_t>(sent, 0);
  return std::max<ssize_t>(sent, 0);
}

void Multiplexer::deliver(Stream& stream) {
  while (!stream.arrived.empty() && !stream.is_deaf) {
    std::string& piece = stream.arrived.front();
    const size_t sent = pass_on(stream, piece);
    if (sent == 0 && !stream.is_deaf) return;
    stream.arrived_bytes -= sent;
    if (piece.erase(0, sent).empty()) stream.arrived.pop_front();
  }
  stream.has_dropped |= !stream.arrived.empty();
  stream.arrived.clear();
  if (stream.got_end && !std::exchange(stream.passed_end, true)) ::shutdown(stream.socket.get(), SHUT_WR);
}

Status Multiplexer::serve(uint64_t id) {
  const auto found = streams_.find(id);
  if (found == streams_.end()) return {};
  Stream& stream = found->second;
  stream.is_queued = false;
  if (stream.got_close) {
    if (stream.arrived.empty()) {
      streams_.erase(found);
    } else if (!std::exchange(stream.passed_close, true)) {
      refuse_writes(stream.socket.get());
    }
    return {};
  }
  // Without credit it would wait for a peer that waits for it, where TCP would reset.
  if (stream.is_deaf && (stream.sent_end || (stream.has_dropped && stream.credit == 0))) {
    streams_.erase(found);
    return send(LinkPacket::close, id);
  }
  if (stream.written >= kCreditBytes) {
    stream.written -= kCreditBytes;
    queue(id, stream);
    return send(LinkPacket::credit, id);
  }
  if (!stream.is_readable || stream.sent_end || stream.credit == 0) return {};

  const size_t wanted = std::min(stream.credit, kLinkPacketBytes);
  const ssize_t got =
      TEMP_FAILURE_RETRY(::recv(stream.socket.get(), &outgoing_[kLinkHeaderBytes], wanted, MSG_DONTWAIT));
  if (got < 0 && errno == EAGAIN) {
    stream.is_readable = false;
    return {};
  }
  if (got <= 0) {
    stream.sent_end = true;
    queue(id, stream);
    return stream.is_deaf ? Status() : send(LinkPacket::end, id);
  }
  stream.credit -= got;
  stream.is_readable = static_cast<size_t>(got) == wanted || stream.has_hung_up;
  if (stream.is_readable) queue(id, stream);
  return send(LinkPacket::data, id, got);
}

Status Multiplexer::send(LinkPacket kind, uint64_t number, size_t bytes) {
  put_header(outgoing_.get(), kind, number);
  unsent_bytes_ = kLinkHeaderBytes + bytes;
  return flush();
}

Status Multiplexer::flush() {
  if (unsent_bytes_ == 0) return {};
  const ssize_t sent =
      TEMP_FAILURE_RETRY(::send(link_, outgoing_.get(), unsent_bytes_, MSG_DONTWAIT | MSG_NOSIGNAL));
  if (sent < 0 && errno != EAGAIN) return fail_errno("write to the link");
  if (sent >= 0) unsent_bytes_ = 0;
  const bool must_wait = sent < 0;
  if (must_wait == std::exchange(awaits_room_, must_wait)) return {};
  return watch(link_, kLinkTag, must_wait ? EPOLLIN | EPOLLOUT : EPOLLIN, EPOLL_CTL_MOD);
}

}  // namespace space::protocol
