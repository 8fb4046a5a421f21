#include "gateway/host/dialer.h"

#include <ares.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <algorithm>
#include <map>
#include <memory>

#include "base/digest.h"
#include "gateway/limits.h"
#include "gateway/policy/address.h"
#include "gateway/policy/egress_record.h"

namespace space::gateway {
namespace {

constexpr const char* kRangesSetting = "egress_open_ranges";
constexpr Duration kAttemptTime = 5s;  // For each address but the last.

Result<Rule> parse_opened(std::string_view text) {
  const Destination entry = TRY(parse_destination(text));
  if (entry.protocol || (!entry.ip && !entry.cidr)) {
    return fail(Code::invalid, "'", printable(text),
                "' is not a range, an address, or one of those and a port");
  }
  const Cidr range = TRY(Cidr::parse(entry.ip.value_or(entry.cidr.value_or(""))));
  return Rule{.where = range, .narrowing = entry};
}

Result<Socket> connect_to(const IpAddress& address, const FarEnd& target, Deadline deadline) {
  const SocketAddress peer = address.with_port(target.port);
  const int type = target.transport == Transport::tcp ? SOCK_STREAM : SOCK_DGRAM;
  Fd made = TRY(own(::socket(peer.get()->sa_family, type | SOCK_CLOEXEC, 0), "make a socket"));
  if (type == SOCK_DGRAM) {
    TRY(check(::connect(made.get(), peer.get(), peer.size), "connect"));
    return Socket(std::move(made));
  }
  const int on = 1;
  const int quiet_seconds = 120;
  ::setsockopt(made.get(), SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
  ::setsockopt(made.get(), IPPROTO_TCP, TCP_KEEPIDLE, &quiet_seconds, sizeof quiet_seconds);
  return Socket::connect(std::move(made), {.host = address.text(), .port = target.port}, deadline);
}

// A byte at a time, as what follows the head belongs to the tunnel.
Result<std::string> read_proxy_status(Socket& proxy, Deadline deadline) {
  std::string head;
  while (!head.ends_with("\r\n\r\n")) {
    if (head.size() == limits::kHeaderBytes) return fail(Code::unavailable, "the reply is too long");
    head += '\0';
    TRY(read_exactly(proxy, {&head.back(), 1}, deadline));
  }
  return head.substr(std::min(head.find(' '), head.size() - 1) + 1, 3);
}

using Channel = std::unique_ptr<ares_channeldata, decltype(&ares_destroy)>;

struct Lookup {
  std::optional<int> status;
  std::vector<IpAddress> addresses;
};

// The sockets that c-ares waits for, and for which poll events.
using AwaitedSockets = std::map<ares_socket_t, short>;

void on_socket_state(void* argument, ares_socket_t socket, int reads, int writes) {
  auto& awaited = *static_cast<AwaitedSockets*>(argument);
  if (reads == 0 && writes == 0) {
    awaited.erase(socket);
  } else {
    awaited[socket] = static_cast<short>(POLLIN | (writes != 0 ? POLLOUT : 0));
  }
}

// The channel keeps `awaited` current, and must not outlive it.
Result<Channel> open_channel(const std::string& servers, AwaitedSockets& awaited) {
  std::string dns_only = "b";
  ares_options options{.timeout = 2000, .tries = 3, .lookups = dns_only.data()};
  options.sock_state_cb = on_socket_state;
  options.sock_state_cb_data = &awaited;
  ares_channel made = nullptr;
  int status = ares_init_options(
      &made, &options, ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_LOOKUPS | ARES_OPT_SOCK_STATE_CB);
  Channel channel(made, ares_destroy);
  if (status == ARES_SUCCESS && !servers.empty()) status = ares_set_servers_ports_csv(made, servers.c_str());
  if (status != ARES_SUCCESS) return fail(Code::invalid, "set up the resolver: ", ares_strerror(status));
  return channel;
}

std::vector<IpAddress> from_hosts_file(ares_channel channel, const HostName& name) {
  std::vector<IpAddress> addresses;
  hostent* entry = nullptr;
  if (ares_gethostbyname_file(channel, name.text().c_str(), AF_INET, &entry) != ARES_SUCCESS) return {};
  for (char** each = entry->h_addr_list; *each != nullptr; ++each) {
    addresses.push_back(IpAddress::v4(ntohl(reinterpret_cast<const in_addr*>(*each)->s_addr)));
  }
  ares_free_hostent(entry);
  return addresses;
}

void on_answer(void* argument, int status, int /*timeouts*/, ares_addrinfo* found) {
  auto& lookup = *static_cast<Lookup*>(argument);
  lookup.status = status;
  if (found == nullptr) return;
  for (const ares_addrinfo_node* node = found->nodes; node != nullptr; node = node->ai_next) {
    if (const auto address = IpAddress::from(node->ai_addr)) lookup.addresses.push_back(*address);
  }
  ares_freeaddrinfo(found);
}

void wait_and_process(ares_channel channel, const AwaitedSockets& awaited) {
  constexpr int kTickMilliseconds = 100;
  // A copy, since processing changes `awaited`.
  std::vector<pollfd> watched;
  watched.reserve(awaited.size());
  for (const auto& [socket, events] : awaited) watched.push_back({.fd = socket, .events = events});
  ::poll(watched.data(), watched.size(), kTickMilliseconds);
  for (const pollfd& each : watched) {
    ares_process_fd(channel, (each.revents & ~POLLOUT) != 0 ? each.fd : ARES_SOCKET_BAD,
                    (each.revents & POLLOUT) != 0 ? each.fd : ARES_SOCKET_BAD);
  }
}

}  // namespace

Result<Dialer> Dialer::make(const DialerOptions& options) {
  Dialer dialer;
  for (const std::string_view entry : split(options.egress_open_ranges, ',')) {
    if (!trim(entry).empty())
      dialer.opened_.push_back(TRY(context(parse_opened(trim(entry)), kRangesSetting)));
  }
  dialer.resolver_ = TRY(context(Resolver::make(options.egress_resolver), "egress_resolver"));
  if (options.egress_proxy.empty()) return dialer;

  // No error quotes the URL, which may hold a password.
  constexpr std::string_view kScheme = "http://";
  std::string url = options.egress_proxy;
  if (const size_t at = url.rfind('@'); at != std::string::npos && url.starts_with(kScheme)) {
    const std::string user = url.substr(kScheme.size(), at - kScheme.size());
    dialer.proxy_authorization_ =
        concat("Proxy-Authorization: Basic ", to_base64(http::percent_decode(user).value_or(user)), "\r\n");
    url.erase(kScheme.size(), user.size() + 1);
  }
  const Result<http::Url> proxy = http::Url::parse(url);
  if (!proxy || proxy->secure)
    return fail(Code::invalid, "egress_proxy must be http://[USER:PASSWORD@]HOST:PORT");
  dialer.proxy_ = proxy->endpoint;
  return dialer;
}

bool Dialer::is_opened(const IpAddress& address, uint16_t port) const {
  return std::ranges::any_of(opened_, [&](const Rule& rule) { return rule.covers({address, port}); });
}

Verdict Dialer::judge_address(const IpAddress& address, uint16_t port,
                              const std::vector<IpAddress>& own) const {
  if (is_synthetic(address)) {
    return {.rule = "dns",
            .reason = concat(address.text(), " stands for a name that is no longer known: look it up again")};
  }
  if (is_opened(address, port)) return {.allowed = true};
  std::optional<std::string_view> kind = special_range(address);
  if (!kind && std::ranges::count(own, address.unwrapped()) != 0) kind = "this host's own";
  if (!kind) return {.allowed = true};
  return {.rule = kRangesSetting,
          .reason = concat("the address is ", *kind, ", and the server's setting ", kRangesSetting,
                           " does not open it")};
}

Status Dialer::check_address(const Rules& rules, const FarEnd& target, const IpAddress& address) const {
  // The refusal leaves the address out, so that a guest cannot use it to read the operator's own DNS.
  if (Verdict verdict = judge_address(address, target.port, TRY(own_addresses())); !verdict.allowed) {
    verdict.reason = concat(target.text(), ": ", verdict.reason);
    return refusal(verdict);
  }
  if (const Verdict verdict = rules.judge_resolved(target, address); !verdict.allowed)
    return refusal(verdict);
  return {};
}

// A denied name cannot be reached by its bare address. Other names of that address are not affected.
Status Dialer::check_denied_names(const Rules& rules, const FarEnd& target) const {
  const Deadline deadline = after(limits::kDialTime / 2);
  for (const Rule& rule : rules.names_denied_at(target)) {
    const HostName name = TRY(HostName::parse(rule.narrowing.domain.value_or("")));
    const Result<std::vector<IpAddress>> found = resolver_.resolve(name, deadline);
    if (!found && found.error().code == Code::timed_out) return Failure(found.error());
    if (!found) continue;
    if (std::ranges::count(*found, std::get<IpAddress>(target.host).unwrapped(), &IpAddress::unwrapped) != 0)
      return refusal({.rule = rule.id, .reason = concat(target.text(), " is an address of ", name.text())});
  }
  return {};
}

Result<Socket> Dialer::connect_through_proxy(const FarEnd& target, Deadline deadline) const {
  if (target.transport == Transport::udp) {
    return refusal({.rule = "egress_proxy", .reason = "UDP cannot pass through the server's proxy"});
  }
  Result<Socket> proxy = Socket::connect(proxy_.value(), deadline);
  if (!proxy) return fail(Code::unavailable, "the server's egress_proxy cannot be reached");
  TRY(proxy->write(concat("CONNECT ", target.text(), " HTTP/1.1\r\nHost: ", target.text(), "\r\n",
                          proxy_authorization_, "\r\n"),
                   deadline));
  const std::string status = TRY(context(read_proxy_status(*proxy, deadline), "egress_proxy"));
  if (status.starts_with('2')) return proxy;
  return refusal(
      {.rule = "egress_proxy",
       .reason = concat("the server's proxy answered ", printable(status), " for ", target.text())});
}

Result<Dialed> Dialer::dial(const Rules& rules, const FarEnd& target) const {
  if (const Verdict verdict = rules.judge(target); !verdict.allowed) return refusal(verdict);
  TRY(check_denied_names(rules, target));
  const Deadline deadline = after(limits::kDialTime);
  const Result<std::vector<IpAddress>> found =
      target.name() == nullptr ? std::vector{std::get<IpAddress>(target.host)}
                               : resolver_.resolve(*target.name(), after(limits::kDialTime / 2));
  if (!found) {
    // Behind a proxy, outside names often resolve only there.
    if (!proxy_) return Failure(found.error());
    Socket tunnel = TRY(connect_through_proxy(target, deadline));
    return Dialed{.upstream = std::move(tunnel)};
  }
  Result<Dialed> dialed;
  for (const IpAddress& address : *found) {
    const bool direct = !proxy_ || is_opened(address, target.port);
    const Deadline attempt = &address == &found->back() ? deadline : std::min(deadline, after(kAttemptTime));
    Result<Socket> socket = [&]() -> Result<Socket> {
      TRY(check_address(rules, target, address));
      return direct ? context(connect_to(address, target, attempt), target.text())
                    : connect_through_proxy(target, attempt);
    }();
    if (socket) return Dialed{.address = address, .upstream = std::move(*socket)};
    if (dialed) dialed = Failure(socket.error());
  }
  return dialed;
}

Result<std::vector<IpAddress>> own_addresses() {
  ifaddrs* list = nullptr;
  TRY(check(::getifaddrs(&list), "list this host's addresses"));
  std::vector<IpAddress> addresses;
  for (const ifaddrs* each = list; each != nullptr; each = each->ifa_next) {
    if (const auto address = IpAddress::from(each->ifa_addr)) addresses.push_back(*address);
  }
  ::freeifaddrs(list);
  return addresses;
}

Result<Resolver> Resolver::make(std::string_view servers) {
  Resolver resolver;
  resolver.servers_ = servers;
  std::erase(resolver.servers_, ' ');
  AwaitedSockets awaited;
  if (!servers.empty() && !open_channel(resolver.servers_, awaited)) {
    return fail(Code::invalid, "'", printable(servers),
                "' is not a list of addresses, such as 192.0.2.53:53");
  }
  return resolver;
}

Result<std::vector<IpAddress>> Resolver::resolve(const HostName& name, Deadline deadline) const {
  Lookup lookup;
  AwaitedSockets awaited;
  const Channel channel = TRY(open_channel(servers_, awaited));
  if (servers_.empty()) {
    if (auto listed = from_hosts_file(channel.get(), name); !listed.empty()) return listed;
  }
  const ares_addrinfo_hints hints{.ai_flags = ARES_AI_NOSORT, .ai_family = AF_UNSPEC};
  ares_getaddrinfo(channel.get(), concat(name.text(), '.').c_str(), nullptr, &hints, on_answer, &lookup);
  while (!lookup.status && Steady::now() < deadline) wait_and_process(channel.get(), awaited);
  if (lookup.addresses.empty()) {
    const int status = lookup.status.value_or(ARES_ETIMEOUT);
    return fail(status == ARES_ETIMEOUT ? Code::timed_out : Code::unavailable, "resolve ", name.text(), ": ",
                ares_strerror(status));
  }
  std::ranges::stable_partition(lookup.addresses, &IpAddress::is_v4);
  return lookup.addresses;
}

}  // namespace space::gateway
