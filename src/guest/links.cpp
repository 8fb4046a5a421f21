#include "guest/links.h"

#include <arpa/inet.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <net/route.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>

#include <bit>
#include <cstring>

#include "guest/console.h"
#include "protocol/network.h"

namespace space::guest {
namespace {

using protocol::kAgentLink;
using protocol::kWorkloadLink;

constexpr const char* kOwnNamespace = "/proc/thread-self/ns/net";
constexpr Duration kPortConnectTime = 5s;
// What sits in socket buffers is lost with a dropped stream, and must still be in the journal.
constexpr int kSendBufferBytes = 256 << 10;

sockaddr ipv4(in_addr_t address, uint16_t port = 0) {
  return std::bit_cast<sockaddr>(
      sockaddr_in{.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {.s_addr = address}});
}

sockaddr ipv4(std::string_view address, uint16_t port = 0) {
  return ipv4(::inet_addr(std::string(address).c_str()), port);
}

Result<Fd> tcp_socket(int family) {
  Fd socket = TRY(own(::socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "make a socket"));
  const int on = 1;
  TRY(check(::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "set TCP_NODELAY"));
  return socket;
}

// In the calling thread's namespace.
Status control(unsigned long operation, void* argument, std::string_view doing) {
  const Fd socket = TRY(own(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "make a socket"));
  return check(::ioctl(socket.get(), operation, argument), doing);
}

ifreq about(std::string_view name) {
  ifreq request{};
  name.copy(request.ifr_name, IFNAMSIZ - 1);
  return request;
}

Result<std::string> find_interface(const protocol::Link& link) {
  for (const std::string& name : TRY(list_folder("/sys/class/net"))) {
    ifreq request = about(name);
    TRY(control(SIOCGIFHWADDR, &request, "read a MAC address"));
    if (std::memcmp(request.ifr_hwaddr.sa_data, link.guest_mac.data(), link.guest_mac.size()) == 0)
      return name;
  }
  return fail(Code::not_found, "the machine has no network device for the ", link.tap, " link");
}

Status bring_up(std::string_view name) {
  ifreq request = about(name);
  TRY(control(SIOCGIFFLAGS, &request, "read a link's flags"));
  request.ifr_flags |= IFF_UP;
  return control(SIOCSIFFLAGS, &request, "bring a link up");
}

Status configure(const std::string& name, const protocol::Link& link) {
  // The links carry no IPv6, and its solicitations would wake an idle guest.
  report(write_file(concat("/proc/sys/net/ipv6/conf/", name, "/disable_ipv6"), "1"));
  ifreq request = about(name);
  request.ifr_mtu = link.mtu;
  TRY(control(SIOCSIFMTU, &request, "set an MTU"));
  request.ifr_addr = ipv4(link.guest_address);
  TRY(control(SIOCSIFADDR, &request, "set an address"));
  request.ifr_netmask = ipv4(htonl(~0U << (32 - protocol::kLinkPrefixLength)));
  TRY(control(SIOCSIFNETMASK, &request, "set a netmask"));
  return bring_up(name);
}

Status move_interface(const std::string& name, const Fd& to_namespace) {
  struct Request {
    nlmsghdr header{
        .nlmsg_len = sizeof(Request), .nlmsg_type = RTM_SETLINK, .nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK};
    ifinfomsg link;
    rtattr attribute{.rta_len = RTA_LENGTH(sizeof(int)), .rta_type = IFLA_NET_NS_FD};
    int descriptor;
  };
  struct Answer {
    nlmsghdr header;
    nlmsgerr body;
  };
  const Request request{.link = {.ifi_index = static_cast<int>(::if_nametoindex(name.c_str()))},
                        .descriptor = to_namespace.get()};
  Answer answer{};
  const Fd netlink = TRY(own(::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE), "open netlink"));
  TRY(check(::send(netlink.get(), &request, sizeof request, 0), "move ", name));
  TRY(check(::recv(netlink.get(), &answer, sizeof answer, 0), "move ", name));
  if (answer.body.error != 0) return os_failure(-answer.body.error, concat("move ", name));
  return {};
}

Status enter(const Fd& network_namespace) {
  return check(::setns(network_namespace.get(), CLONE_NEWNET), "enter a network namespace");
}

Status set_up_workload_link() {
  ifreq rename = about(TRY(find_interface(kWorkloadLink)));
  std::string_view("eth0").copy(rename.ifr_newname, IFNAMSIZ - 1);
  TRY(control(SIOCSIFNAME, &rename, "name eth0"));
  TRY(bring_up("lo"));
  TRY(configure("eth0", kWorkloadLink));
  rtentry route{.rt_dst = ipv4(INADDR_ANY),
                .rt_gateway = ipv4(kWorkloadLink.host_address),
                .rt_genmask = ipv4(INADDR_ANY),
                .rt_flags = RTF_UP | RTF_GATEWAY};
  TRY(control(SIOCADDRT, &route, "add the default route"));
  name_resolver();
  return {};
}

Result<Listener> listen_on_agent_link(const std::string& name) {
  Fd socket = TRY(tcp_socket(AF_INET));
  TRY(check(
      ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDBUFFORCE, &kSendBufferBytes, sizeof kSendBufferBytes),
      "size the send buffer"));
  const sockaddr address = ipv4(INADDR_ANY, protocol::kAgentPort);
  TRY(check(::bind(socket.get(), &address, sizeof address), "bind the agent's port"));
  TRY(check(::listen(socket.get(), SOMAXCONN), "listen on the agent's port"));

  TRY(configure(name, kAgentLink));
  arpreq host{.arp_pa = ipv4(kAgentLink.host_address),
              .arp_ha = {.sa_family = ARPHRD_ETHER},
              .arp_flags = ATF_PERM | ATF_COM};
  std::memcpy(host.arp_ha.sa_data, kAgentLink.host_mac.data(), kAgentLink.host_mac.size());
  TRY(control(SIOCSARP, &host, "add the host as a neighbour"));
  return Listener(std::move(socket));
}

// Not Socket::connect, whose getaddrinfo would have this static program load NSS.
template <typename Address>
Result<Socket> connect_to(int family, const Address& address) {
  Fd socket = TRY(tcp_socket(family));
  const int begun = ::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address);
  if (begun < 0 && errno != EINPROGRESS) return fail_errno("connect");
  TRY(wait_for(socket.get(), POLLOUT, after(kPortConnectTime)));
  int error = 0;
  socklen_t size = sizeof error;
  TRY(check(::getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size), "getsockopt"));
  if (error != 0) return os_failure(error, "connect");
  return Socket(std::move(socket));
}

}  // namespace

void name_resolver() {
  ::unlink("/etc/resolv.conf");  // Images often have a link to a resolver that does not run here.
  report(write_file("/etc/resolv.conf", concat("nameserver ", kWorkloadLink.host_address, '\n'), 0644));
}

Result<Listener> set_up_links() {
  const std::string agent_interface = TRY(find_interface(kAgentLink));
  const Fd workload_namespace = TRY(open_file(kOwnNamespace, O_RDONLY));
  TRY(check(::unshare(CLONE_NEWNET), "make a network namespace"));
  const Fd agent_namespace = TRY(open_file(kOwnNamespace, O_RDONLY));

  TRY(enter(workload_namespace));
  TRY(move_interface(agent_interface, agent_namespace));
  TRY(set_up_workload_link());

  // From here on only the listener refers to its namespace, so no path in /proc leads there.
  TRY(enter(agent_namespace));
  Listener listener = TRY(listen_on_agent_link(agent_interface));
  TRY(enter(workload_namespace));
  return listener;
}

Result<Socket> connect_port(uint16_t port, bool reaches_loopback) {
  if (!reaches_loopback) return connect_to(AF_INET, ipv4(kWorkloadLink.guest_address, port));
  Result<Socket> first = connect_to(AF_INET, ipv4(htonl(INADDR_LOOPBACK), port));
  if (first) return first;
  const sockaddr_in6 loopback{
      .sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = in6addr_loopback};
  if (Result<Socket> socket = connect_to(AF_INET6, loopback)) return socket;
  if (Result<Socket> socket = connect_to(AF_INET, ipv4(kWorkloadLink.guest_address, port))) return socket;
  return fail(Code::unavailable, "nothing in the sandbox answers on port ", port, " (", first.error().message,
              ')');
}

}  // namespace space::guest
