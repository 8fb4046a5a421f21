#include "launcher/spare_networks.h"

#include <linux/if_tun.h>
#include <sched.h>
#include <sys/ioctl.h>

#include "base/files.h"
#include "base/undo.h"
#include "launcher/wire.h"

namespace space::launcher {
namespace {

constexpr int kSpares = 12;
constexpr const char* kOwnNetwork = "/proc/self/ns/net";

Result<Taps> enter_new_network() {
  TRY(check(::unshare(CLONE_NEWNET), "make a network namespace"));
  return make_sealed_network();
}

}  // namespace

Result<SpareNetworks> SpareNetworks::open() {
  SpareNetworks spares;
  std::tie(spares.in_, spares.out_) = TRY(packet_socket_pair());
  // Two may see the last one at once.
  TRY(check(::fcntl(spares.out_.get(), F_SETFL, O_NONBLOCK), "fcntl"));
  return spares;
}

Result<Taps> SpareNetworks::enter(uid_t owner) const {
  Taps taps;
  if (Result<Packet> spare = receive_packet(out_.get(), Steady::now())) {
    TRY(check(::setns(spare->descriptors.at(0).get(), CLONE_NEWNET), "enter a spare network"));
    taps.workload = std::move(spare->descriptors.at(1));
    taps.agent = std::move(spare->descriptors.at(2));
  } else {
    taps = TRY(enter_new_network());
  }
  for (const int tap : {taps.workload.get(), taps.agent.get()}) {
    TRY(check(::ioctl(tap, TUNSETOWNER, static_cast<unsigned long>(owner)), "give a tap away"));
  }
  return taps;
}

bool SpareNetworks::is_full() const {
  int waiting = 0;  // Each is one byte.
  return ::ioctl(out_.get(), FIONREAD, &waiting) < 0 || waiting >= kSpares;
}

Status SpareNetworks::add_one() const {
  const Fd home = TRY(open_file(kOwnNetwork, O_RDONLY));
  const Undo go_home([&] {
    if (::setns(home.get(), CLONE_NEWNET) < 0) std::abort();
  });
  const Taps taps = TRY(enter_new_network());
  const Fd network = TRY(open_file(kOwnNetwork, O_RDONLY));
  return send_packet(in_.get(), "n", {network.get(), taps.workload.get(), taps.agent.get()}, Steady::now());
}

}  // namespace space::launcher
