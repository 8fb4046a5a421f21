#include "launcher/network.h"

#include <linux/if.h>
#include <linux/if_tun.h>
#include <netlink/netlink.h>
#include <netlink/route/addr.h>
#include <netlink/route/link.h>
#include <netlink/route/link/veth.h>
#include <netlink/route/neighbour.h>
#include <netlink/route/route.h>
#include <sched.h>
#include <sys/ioctl.h>

#include <memory>

#include "base/files.h"
#include "protocol/network.h"

namespace space::launcher {
namespace {

using protocol::Link;

constexpr int kLoopbackIndex = 1;
constexpr const char* kGuestsLinkName = "eth0";

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

template <typename T>
Owned<T> hold(T* made, void (*release)(T*)) {
  if (made == nullptr) throw std::bad_alloc();
  return {made, release};
}

Status check_netlink(int returned, std::string_view doing) {
  if (returned < 0) return fail(Code::internal, doing, ": ", nl_geterror(returned));
  return {};
}

Owned<nl_addr> ip_address(std::string_view text, int prefix_length = 32) {
  nl_addr* address = nullptr;
  nl_addr_parse(concat(text, '/', prefix_length).c_str(), AF_INET, &address);
  return hold(address, nl_addr_put);
}

Owned<nl_addr> mac_address(const protocol::MacAddress& mac) {
  return hold(nl_addr_build(AF_LLC, mac.data(), mac.size()), nl_addr_put);
}

// A new namespace copies these from the host's.
Status set_sysctls() {
  if (path_exists("/proc/sys/net/ipv6")) TRY(write_file("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1"));
  TRY(write_file("/proc/sys/net/ipv4/ip_forward", "0"));
  // The workload cannot pose as the agent.
  TRY(write_file("/proc/sys/net/ipv4/conf/default/rp_filter", "1"));
  TRY(write_file("/proc/sys/net/ipv4/conf/all/rp_filter", "1"));
  // Or every address in the world would seem to answer a ping.
  return write_file("/proc/sys/net/ipv4/icmp_echo_ignore_all", "1");
}

Result<Fd> make_tap(const Link& link) {
  Fd tap = TRY(open_file("/dev/net/tun", O_RDWR | O_NONBLOCK));
  ifreq request{};
  link.tap.copy(request.ifr_name, IFNAMSIZ - 1);
  request.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR;
  TRY(check(::ioctl(tap.get(), TUNSETIFF, &request), "make a tap"));
  // It then goes with the namespace, in the background, and not slowly as the VMM exits.
  TRY(check(::ioctl(tap.get(), TUNSETPERSIST, 1UL), "keep a tap"));
  return tap;
}

// Gives its index.
Result<int> bring_up(nl_sock* netlink, std::string_view name, Owned<rtnl_link> change) {
  rtnl_link* found = nullptr;
  TRY(check_netlink(rtnl_link_get_kernel(netlink, 0, std::string(name).c_str(), &found), "find a link"));
  const auto device = hold(found, rtnl_link_put);
  rtnl_link_set_flags(change.get(), IFF_UP);
  TRY(check_netlink(rtnl_link_change(netlink, device.get(), change.get(), 0), "bring a link up"));
  return rtnl_link_get_ifindex(device.get());
}

Status add_route(nl_sock* netlink, uint8_t type, Owned<nl_addr> to, int index) {
  const auto route = hold(rtnl_route_alloc(), rtnl_route_put);
  rtnl_route_set_table(route.get(), RT_TABLE_LOCAL);
  rtnl_route_set_type(route.get(), type);
  rtnl_route_set_scope(route.get(), type == RTN_LOCAL ? RT_SCOPE_HOST : RT_SCOPE_LINK);
  TRY(check_netlink(rtnl_route_set_dst(route.get(), to.get()), "address a route"));
  auto hop = hold(rtnl_route_nh_alloc(), rtnl_route_nh_free);
  rtnl_route_nh_set_ifindex(hop.get(), index);
  rtnl_route_add_nexthop(route.get(), hop.release());
  return check_netlink(rtnl_route_add(netlink, route.get(), 0), "add a route");
}

// Brings up one end of a link, and gives its index.
Result<int> configure_end(nl_sock* netlink, std::string_view name, const Link& link) {
  auto change = hold(rtnl_link_alloc(), rtnl_link_put);
  rtnl_link_set_addr(change.get(), mac_address(link.host_mac).get());
  rtnl_link_set_mtu(change.get(), link.mtu);
  const int index = TRY(bring_up(netlink, name, std::move(change)));

  const auto address = hold(rtnl_addr_alloc(), rtnl_addr_put);
  rtnl_addr_set_ifindex(address.get(), index);
  rtnl_addr_set_local(address.get(), ip_address(link.host_address, protocol::kLinkPrefixLength).get());
  TRY(check_netlink(rtnl_addr_add(netlink, address.get(), 0), "add an address"));

  const auto neighbour = hold(rtnl_neigh_alloc(), rtnl_neigh_put);
  rtnl_neigh_set_ifindex(neighbour.get(), index);
  rtnl_neigh_set_dst(neighbour.get(), ip_address(link.guest_address).get());
  rtnl_neigh_set_lladdr(neighbour.get(), mac_address(link.guest_mac).get());
  rtnl_neigh_set_state(neighbour.get(), NUD_PERMANENT);
  TRY(check_netlink(rtnl_neigh_add(netlink, neighbour.get(), NLM_F_CREATE), "add a neighbour"));
  return index;
}

// In the caller's network namespace, whose loopback it brings up.
Result<Owned<nl_sock>> open_netlink() {
  auto netlink = hold(nl_socket_alloc(), nl_socket_free);
  TRY(check_netlink(nl_connect(netlink.get(), NETLINK_ROUTE), "open netlink"));
  TRY(bring_up(netlink.get(), "lo", hold(rtnl_link_alloc(), rtnl_link_put)));
  return netlink;
}

Status seal(nl_sock* netlink, std::initializer_list<Link> links) {
  for (const Link& link : links) {
    const int index = TRY(configure_end(netlink, link.tap, link));
    TRY(add_route(netlink, RTN_UNICAST, ip_address(link.guest_address), index));
  }
  return add_route(netlink, RTN_LOCAL, ip_address("0.0.0.0", 0), kLoopbackIndex);
}

Status make_veth(nl_sock* netlink, const Fd& peers_network) {
  const auto link = hold(rtnl_link_veth_alloc(), rtnl_link_veth_release);
  const auto peer = hold(rtnl_link_veth_get_peer(link.get()), rtnl_link_put);
  rtnl_link_set_name(link.get(), std::string(protocol::kWorkloadLink.tap).c_str());
  rtnl_link_set_name(peer.get(), kGuestsLinkName);
  rtnl_link_set_ns_fd(peer.get(), peers_network.get());
  // By default it has a queue for each of the host's processors.
  for (rtnl_link* end : {link.get(), peer.get()}) {
    rtnl_link_set_num_rx_queues(end, 1);
    rtnl_link_set_num_tx_queues(end, 1);
  }
  return check_netlink(rtnl_link_add(netlink, link.get(), NLM_F_CREATE | NLM_F_EXCL), "make a veth pair");
}

Status configure_guests_end(nl_sock* netlink) {
  Link link = protocol::kWorkloadLink;
  std::swap(link.host_address, link.guest_address);
  std::swap(link.host_mac, link.guest_mac);
  auto hop = hold(rtnl_route_nh_alloc(), rtnl_route_nh_free);
  rtnl_route_nh_set_ifindex(hop.get(), TRY(configure_end(netlink, kGuestsLinkName, link)));
  rtnl_route_nh_set_gateway(hop.get(), ip_address(protocol::kWorkloadLink.host_address).get());
  const auto route = hold(rtnl_route_alloc(), rtnl_route_put);
  TRY(check_netlink(rtnl_route_set_dst(route.get(), ip_address("0.0.0.0", 0).get()), "address a route"));
  rtnl_route_add_nexthop(route.get(), hop.release());
  return check_netlink(rtnl_route_add(netlink, route.get(), 0), "add the default route");
}

}  // namespace

Result<Taps> make_sealed_network() {
  TRY(set_sysctls());
  Taps taps;
  taps.workload = TRY(make_tap(protocol::kWorkloadLink));
  taps.agent = TRY(make_tap(protocol::kAgentLink));
  TRY(seal(TRY(open_netlink()).get(), {protocol::kWorkloadLink, protocol::kAgentLink}));
  return taps;
}

Status make_sealed_network_around(const Fd& guests_network) {
  const Fd home = TRY(open_file("/proc/self/ns/net", O_RDONLY));
  TRY(check(::setns(guests_network.get(), CLONE_NEWNET), "enter the guest's network"));
  TRY(set_sysctls());
  const Owned<nl_sock> inner = TRY(open_netlink());
  TRY(check(::setns(home.get(), CLONE_NEWNET), "leave the guest's network"));
  TRY(set_sysctls());
  const Owned<nl_sock> outer = TRY(open_netlink());
  TRY(make_veth(outer.get(), guests_network));
  TRY(seal(outer.get(), {protocol::kWorkloadLink}));
  return configure_guests_end(inner.get());
}

}  // namespace space::launcher
