#include "templates/image/connect_guard.h"

#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <netdb.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/xattr.h>

#include <algorithm>

#include "base/undo.h"
#include "gateway/policy/address.h"

namespace space::templates {
namespace {

using gateway::IpAddress;

bool resolves_to(const std::string& host, const IpAddress& address) {
  addrinfo* found = nullptr;
  if (::getaddrinfo(host.c_str(), nullptr, nullptr, &found) != 0) return false;
  const Undo release([&] { ::freeaddrinfo(found); });
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    if (IpAddress::from(each->ai_addr) == address) return true;
  }
  return false;
}

bool leads_to(const Endpoint& peer, const IpAddress& address, uint16_t port) {
  if (peer.port != port) return false;
  const std::string text = address.text();
  const bool is_this_host = Endpoint{.host = text}.is_loopback() || text == "0.0.0.0" || text == "::";
  // A name of a server elsewhere may have other addresses at each look-up.
  return (!is_this_host && !IpAddress::parse(peer.host)) || resolves_to(peer.host, address);
}

bool is_datagram_socket(pid_t thread, int descriptor) {
  std::array<char, 32> protocol{};
  const std::string path = concat("/proc/", thread, "/fd/", descriptor);
  ::getxattr(path.c_str(), "system.sockprotoname", protocol.data(), protocol.size() - 1);
  return std::string_view(protocol.data()).starts_with("UDP");
}

// The program could change the address after this look. But it is a server's redirects that are distrusted
// here, and Landlock holds a program that has been taken over.
Result<bool> may_go_on(const seccomp_notif& call, const std::vector<Endpoint>& peers) {
  const auto thread = static_cast<pid_t>(call.pid);
  gateway::SocketAddress to;
  const size_t size = std::min<size_t>(static_cast<socklen_t>(call.data.args[2]), to.size);
  const iovec here{.iov_base = &to.storage, .iov_len = size};
  const iovec there{.iov_base = reinterpret_cast<void*>(call.data.args[1]), .iov_len = size};
  if (::process_vm_readv(thread, &here, 1, &there, 1, 0) < 0) {
    if (errno != EPERM) return false;
    return fail(Code::failed_precondition,
                "the server may not see where its own programs connect: set kernel.yama.ptrace_scope to 1");
  }
  const std::optional<IpAddress> address = IpAddress::from(to.get());
  if (!address || is_datagram_socket(thread, static_cast<int>(call.data.args[0]))) return true;
  return std::ranges::any_of(peers,
                             [&](const Endpoint& peer) { return leads_to(peer, *address, to.port()); });
}

}  // namespace

Result<ConnectGuard> ConnectGuard::install() {
  // libseccomp keeps one listener for the whole process, and each program needs its own.
  auto steps = std::to_array<sock_filter>({
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, arch)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, AUDIT_ARCH_X86_64, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_connect, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  });
  const sock_fprog filter{.len = steps.size(), .filter = steps.data()};
  ConnectGuard guard;
  guard.calls_ =
      TRY(own(::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &filter),
              "watch a program's connections"));
  return guard;
}

Status ConnectGuard::answer(const std::vector<Endpoint>& peers) const {
  // Either ioctl fails if a signal has ended the call meanwhile.
  seccomp_notif call{};
  if (::ioctl(calls_.get(), SECCOMP_IOCTL_NOTIF_RECV, &call) < 0) return {};
  seccomp_notif_resp verdict{.id = call.id};
  if (TRY(may_go_on(call, peers))) {
    verdict.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
  } else {
    verdict.error = -EACCES;
  }
  ::ioctl(calls_.get(), SECCOMP_IOCTL_NOTIF_SEND, &verdict);
  return {};
}

}  // namespace space::templates
