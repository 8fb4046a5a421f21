#include "base/packet.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

#include "base/json.h"
#include "base/socket.h"

namespace space {
namespace {

constexpr size_t kPacketBytes = 16384;
constexpr size_t kPacketDescriptors = 16;

struct alignas(cmsghdr) Control {
  std::array<char, CMSG_SPACE(kPacketDescriptors * sizeof(int))> bytes{};
};

}  // namespace

Result<std::pair<Fd, Fd>> packet_socket_pair() {
  std::array<int, 2> ends{};
  TRY(check(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()), "make a socket pair"));
  return std::pair(Fd(ends[0]), Fd(ends[1]));
}

Status send_packet(int socket, std::string_view text, const std::vector<int>& descriptors,
                   Deadline deadline) {
  if (text.size() > kPacketBytes || descriptors.size() > kPacketDescriptors) {
    return fail(Code::too_large, "a message is too large");
  }
  iovec piece{.iov_base = const_cast<char*>(text.data()), .iov_len = text.size()};
  msghdr message{.msg_iov = &piece, .msg_iovlen = 1};
  Control control;
  if (const size_t size = descriptors.size() * sizeof(int); size > 0) {
    message.msg_control = control.bytes.data();
    message.msg_controllen = CMSG_SPACE(size);
    const cmsghdr header{.cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    std::memcpy(control.bytes.data(), &header, sizeof header);
    std::memcpy(&control.bytes.at(CMSG_LEN(0)), descriptors.data(), size);
  }
  while (::sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT) < 0) {
    if (errno != EAGAIN && errno != EINTR) return fail_errno("send");
    TRY(wait_for(socket, POLLOUT, deadline));
  }
  return {};
}

Result<Packet> receive_packet(int socket, Deadline deadline) {
  TRY(wait_for(socket, POLLIN, deadline));
  std::array<char, kPacketBytes> text;
  iovec piece{.iov_base = text.data(), .iov_len = text.size()};
  Control control;
  msghdr message{.msg_iov = &piece,
                 .msg_iovlen = 1,
                 .msg_control = control.bytes.data(),
                 .msg_controllen = control.bytes.size()};
  const ssize_t got = TEMP_FAILURE_RETRY(::recvmsg(socket, &message, MSG_CMSG_CLOEXEC));
  TRY(check(got, "receive"));

  Packet packet{.text = std::string(text.data(), got)};
  if (const cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr && header->cmsg_type == SCM_RIGHTS) {
    for (size_t at = CMSG_LEN(0); at < header->cmsg_len; at += sizeof(int)) {
      int descriptor = -1;
      std::memcpy(&descriptor, &control.bytes.at(at), sizeof descriptor);
      packet.descriptors.emplace_back(descriptor);
    }
  }
  if (got == 0) return fail(Code::unavailable, "the other end has gone");
  if ((message.msg_flags & MSG_TRUNC) != 0) return fail(Code::too_large, "a message was cut short");
  if ((message.msg_flags & MSG_CTRUNC) != 0) return fail(Code::no_capacity, "too many open files");
  return packet;
}

Status send_reply(int socket, const Result<Descriptors>& reply) {
  std::optional<Error> error;
  std::vector<int> descriptors;
  if (reply) {
    for (const Fd& descriptor : *reply) descriptors.push_back(descriptor.get());
  } else {
    error = reply.error();
  }
  return send_packet(socket, encode_json(error), descriptors, Steady::now());
}

Result<Descriptors> receive_reply(int socket, Deadline deadline) {
  Packet packet = TRY(context(receive_packet(socket, deadline), "wait for a reply"));
  if (auto error = TRY(decode_json<std::optional<Error>>(packet.text))) return Failure(std::move(*error));
  return std::move(packet.descriptors);
}

}  // namespace space
