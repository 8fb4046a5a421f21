// A guest's packets, as the shim reads them, with one stream open.
#include <sys/socket.h>
#include <sys/un.h>

#include "base/packet.h"
#include "protocol/multiplexer.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace space;
  const auto [hosts, guests] = packet_socket_pair().value();
  const Fd listener(::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0));
  const Fd caller(::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0));
  sockaddr_un address{.sun_family = AF_UNIX};
  auto* named = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof address;
  // With only a family, the kernel picks a name.
  if (::bind(listener.get(), named, sizeof address.sun_family) < 0 || ::listen(listener.get(), 1) < 0 ||
      ::getsockname(listener.get(), named, &length) < 0 || ::connect(caller.get(), named, length) < 0)
    std::abort();
  for (const std::string_view packet : split({reinterpret_cast<const char*>(data), size}, '\xff'))
    ::send(guests.get(), packet.data(), packet.size(), MSG_DONTWAIT);
  ::shutdown(guests.get(), SHUT_WR);
  std::ignore = protocol::Multiplexer::run_host(hosts.get(), listener.get(), 0);
  return 0;
}
