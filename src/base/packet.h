// Whole messages over a Unix socket, with descriptors beside them.
#pragma once

#include <string>
#include <vector>

#include "base/clock.h"
#include "base/fd.h"

namespace space {

using Descriptors = std::vector<Fd>;

template <typename... Each>
Descriptors descriptors_of(Each... each) {
  Descriptors all;
  (all.push_back(std::move(each)), ...);
  return all;
}

struct Packet {
  std::string text;
  Descriptors descriptors;
};

Result<std::pair<Fd, Fd>> packet_socket_pair();
Status send_packet(int socket, std::string_view text, const std::vector<int>& descriptors, Deadline deadline);
// Fails with unavailable once the peer has gone.
Result<Packet> receive_packet(int socket, Deadline deadline);

Status send_reply(int socket, const Result<Descriptors>& reply);
Result<Descriptors> receive_reply(int socket, Deadline deadline);

}  // namespace space
