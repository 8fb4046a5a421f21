#include "bare_vm.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/un.h>
#include <sys/wait.h>

#include <bit>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <thread>

// Only constants: the addresses that every snapshot has in it.
#include "protocol/network.h"

namespace space::baseline {
namespace {

namespace fs = std::filesystem;
using protocol::kAgentLink;
using protocol::kWorkloadLink;

constexpr unsigned long kCloneFile = _IOW(0x94, 9, int);  // FICLONE, whose header clashes with sys/mount.h.
constexpr const char* kMonitorPath = "/files/monitor";
constexpr uint16_t kTransferPort = 9;
constexpr size_t kTransferPiece = 256 << 10;
constexpr timeval kPatience{.tv_sec = 600};

// The VMM's descriptors from 3 on are its two taps, its monitor, and then these.
constexpr int kFirstFile = 6;
constexpr std::array kFiles{"disk", "memory", "devices", "copy"};

sockaddr ipv4(std::string_view address, uint16_t port = 0) {
  return std::bit_cast<sockaddr>(sockaddr_in{.sin_family = AF_INET,
                                             .sin_port = htons(port),
                                             .sin_addr = {::inet_addr(std::string(address).c_str())}});
}

File make_socket(int family) {
  File socket(::socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0), "make a socket");
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
    must(::setsockopt(socket.get(), SOL_SOCKET, option, &kPatience, sizeof kPatience), "set a time limit");
  return socket;
}

template <typename Call>
int at_monitor(Call call, const File& socket) {
  sockaddr_un address{.sun_family = AF_UNIX};
  std::string_view(kMonitorPath).copy(address.sun_path, sizeof address.sun_path - 1);
  return call(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address);
}

File open_path(const fs::path& path, int flags) {
  return {::open(path.c_str(), flags | O_CLOEXEC, 0600), "open " + path.string()};
}

File make_tap(const protocol::Link& link) {
  File tap = open_path("/dev/net/tun", O_RDWR | O_NONBLOCK);
  ifreq request{};
  link.tap.copy(request.ifr_name, IFNAMSIZ - 1);
  request.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR;
  must(::ioctl(tap.get(), TUNSETIFF, &request), "make a tap");
  must(::ioctl(tap.get(), TUNSETPERSIST, 1UL), "keep a tap");

  const File socket = make_socket(AF_INET);
  const auto set = [&](unsigned long what, void* to) {
    must(::ioctl(socket.get(), what, to), "set up a tap");
  };
  request.ifr_hwaddr = {.sa_family = ARPHRD_ETHER};
  std::memcpy(request.ifr_hwaddr.sa_data, link.host_mac.data(), link.host_mac.size());
  set(SIOCSIFHWADDR, &request);
  request.ifr_mtu = link.mtu;
  set(SIOCSIFMTU, &request);
  request.ifr_addr = ipv4(link.host_address);
  set(SIOCSIFADDR, &request);
  request.ifr_netmask = ipv4("255.255.255.252");
  set(SIOCSIFNETMASK, &request);
  request.ifr_flags = IFF_UP;
  set(SIOCSIFFLAGS, &request);
  arpreq guest{.arp_pa = ipv4(link.guest_address),
               .arp_ha = {.sa_family = ARPHRD_ETHER},
               .arp_flags = ATF_PERM | ATF_COM};
  std::memcpy(guest.arp_ha.sa_data, link.guest_mac.data(), link.guest_mac.size());
  set(SIOCSARP, &guest);
  return tap;
}

// Takes all up to and including `end` out of `unread`.
std::string read_through(const File& from, std::string& unread, std::string_view end) {
  while (!unread.contains(end)) from.read_more(unread);
  std::string taken = unread.substr(0, unread.find(end) + end.size());
  unread.erase(0, taken.size());
  return taken;
}

}  // namespace

void make_paths() {
  must(::unshare(CLONE_NEWNS), "make a mount namespace");
  must(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "keep mounts private");
  const File host(::open_tree(AT_FDCWD, "/", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE), "bind /");
  const fs::path root = "/tmp";
  must(::mount("baseline", root.c_str(), "tmpfs", 0, "mode=700"), "mount a root");
  for (const char* name : {".host", "files"}) fs::create_directory(root / name);
  must(::move_mount(host.get(), "", AT_FDCWD, (root / ".host").c_str(), MOVE_MOUNT_F_EMPTY_PATH), "mount /");
  for (const auto& entry : fs::directory_iterator("/")) {
    const fs::path name = entry.path().filename();
    if (!fs::exists(root / name)) fs::create_symlink(".host" / name, root / name);
  }
  int descriptor = kFirstFile;
  for (const char* name : kFiles)
    fs::create_symlink("/proc/self/fd/" + std::to_string(descriptor++), root / "files" / name);
  must(::chroot(root.c_str()), "enter the root");
  must(::chdir("/"), "enter the root");
}

BareVm::BareVm(Source source) : source_(std::move(source)) {
  must(::unshare(CLONE_NEWNET), "make a network namespace");
  if (fs::exists("/proc/sys/net/ipv6"))
    open_path("/proc/sys/net/ipv6/conf/default/disable_ipv6", O_WRONLY).write("1");
  workload_tap_ = make_tap(kWorkloadLink);
  agent_tap_ = make_tap(kAgentLink);
  if (source_.is_firecracker()) {
    // It opens them by name.
    workload_tap_ = open_path("/dev/null", O_RDONLY);
    agent_tap_ = open_path("/dev/null", O_RDONLY);
  }
  copy_ = open_path(source_.snapshot, O_TMPFILE | O_RDWR);
  fs::remove(kMonitorPath);
}

BareVm::~BareVm() {
  if (pid_ <= 0) return;
  ::kill(pid_, SIGKILL);
  ::waitpid(pid_, nullptr, 0);
}

void BareVm::start_vmm(const File& disk) {
  const File memory = open_path(source_.snapshot + "/memory", O_RDONLY);
  const File devices = open_path(source_.snapshot + "/devices", O_RDONLY);
  const File nothing = open_path("/dev/null", O_RDWR);
  const File listener = make_socket(AF_UNIX);
  if (!source_.is_firecracker()) {
    must(at_monitor(::bind, listener), "bind the monitor");
    must(::listen(listener.get(), 1), "listen");
  }
  std::array descriptors{nothing.get(),  nothing.get(), STDERR_FILENO, workload_tap_.get(), agent_tap_.get(),
                         listener.get(), disk.get(),    memory.get(),  devices.get(),       copy_.get()};
  std::vector<const char*> argv;
  for (const std::string& word : source_.command) argv.push_back(word.c_str());
  if (source_.is_firecracker()) argv.insert(argv.end(), {"--api-sock", kMonitorPath, "--no-seccomp"});
  argv.push_back(nullptr);

  pid_ = must(::fork(), "fork");
  if (pid_ != 0) return;
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (int& descriptor : descriptors) descriptor = ::fcntl(descriptor, F_DUPFD_CLOEXEC, descriptors.size());
  for (int number = 0; const int descriptor : descriptors) ::dup2(descriptor, number++);
  ::execv(argv[0], const_cast<char**>(argv.data()));
  ::_exit(127);
}

double BareVm::restore() {
  const Stopwatch stopwatch;
  const File disk = open_path(source_.snapshot, O_TMPFILE | O_RDWR);
  must(::ioctl(disk.get(), kCloneFile, open_path(source_.snapshot + "/disk", O_RDONLY).get()),
       "clone the disk");
  start_vmm(disk);
  monitor_ = make_socket(AF_UNIX);
  while (at_monitor(::connect, monitor_) < 0) {
    if (::waitpid(pid_, nullptr, WNOHANG) == pid_) {
      pid_ = 0;
      throw std::runtime_error("the VMM ended as it started");
    }
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  if (source_.is_firecracker()) {
    ask_firecracker("PUT /snapshot/load",
                    R"({"snapshot_path":"/files/devices","resume_vm":true,)"
                    R"("mem_backend":{"backend_type":"File","backend_path":"/files/memory"}})");
  } else {
    // A packet that comes before the guest runs may be dropped, and TCP would wait a second to repeat it.
    read_through(monitor_, from_monitor_, "\n");
    ask_qemu("qmp_capabilities");
    // Its event could come before a reply that says otherwise, so this asks.
    while (!ask_qemu("query-status").contains(R"("running": true)"))
      std::this_thread::sleep_for(std::chrono::microseconds(500));
  }

  agent_ = make_socket(AF_INET);
  const int on = 1;
  must(::setsockopt(agent_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "set TCP_NODELAY");
  const sockaddr agent = ipv4(kAgentLink.guest_address, protocol::kAgentPort);
  must(::connect(agent_.get(), &agent, sizeof agent), "connect to the agent");
  const auto time = std::chrono::system_clock::now().time_since_epoch() / std::chrono::milliseconds(1);
  send_to_agent("set_clock", R"({"time":)" + std::to_string(time) + '}');
  next_agent_message();
  return stopwatch.milliseconds();
}

std::string BareVm::ask_qemu(const std::string& command, const std::string& arguments) {
  monitor_.write(R"({"execute":")" + command + R"(","arguments":)" + arguments + '}');
  while (true) {
    std::string line = read_through(monitor_, from_monitor_, "\n");
    if (line.starts_with(R"({"return")")) return line;
    if (line.starts_with(R"({"error")")) throw std::runtime_error("QEMU refused: " + line);
  }
}

void BareVm::ask_firecracker(const std::string& method_and_path, const std::string& body) {
  monitor_.write(method_and_path + " HTTP/1.1\r\nContent-Type: application/json\r\nContent-Length: " +
                 std::to_string(body.size()) + "\r\n\r\n" + body);
  if (!read_through(monitor_, from_monitor_, "\r\n\r\n").starts_with("HTTP/1.1 204"))
    throw std::runtime_error("Firecracker refused " + method_and_path + ": " + from_monitor_);
}

// A frame is its kind, a 32-bit length and that many bytes. Kind 1 is a message, and 2 an error.
void BareVm::send_to_agent(const std::string& verb, const std::string& body) {
  const std::string message = R"({"verb":")" + verb + R"(","body":)" + body + '}';
  const auto length = std::bit_cast<std::array<char, 4>>(static_cast<uint32_t>(message.size()));
  agent_.write('\1' + std::string(length.data(), length.size()) + message);
}

std::string BareVm::next_agent_message() {
  constexpr size_t kHeader = 5;
  while (true) {
    while (from_agent_.size() < kHeader) agent_.read_more(from_agent_);
    uint32_t length = 0;
    std::memcpy(&length, &from_agent_[1], sizeof length);
    while (from_agent_.size() < kHeader + length) agent_.read_more(from_agent_);
    const char kind = from_agent_[0];
    std::string content = from_agent_.substr(kHeader, length);
    from_agent_.erase(0, kHeader + length);
    if (kind == 1) return content;
    if (kind == 2) throw std::runtime_error("the agent refused: " + content);
  }
}

void BareVm::begin_command(const std::string& argv) {
  send_to_agent("start_process", R"({"id":"baseline-)" + std::to_string(++commands_) +
                                     R"(","attach":true,"command":{"argv":)" + argv + "}}");
  next_agent_message();
}

void BareVm::await_exit() {
  const std::string exit = next_agent_message();
  if (!exit.contains(R"("code":0,)")) throw std::runtime_error("the command failed: " + exit);
}

double BareVm::run(const std::string& argv) {
  const Stopwatch stopwatch;
  begin_command(argv);
  await_exit();
  return stopwatch.milliseconds();
}

File BareVm::connect_cat(const std::string& redirections) {
  const File listener = make_socket(AF_INET);
  const int on = 1;
  must(::setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on), "set SO_REUSEADDR");
  const sockaddr address = ipv4(kWorkloadLink.host_address, kTransferPort);
  must(::bind(listener.get(), &address, sizeof address), "bind");
  must(::listen(listener.get(), 1), "listen");
  begin_command(R"(["bash","-c","exec cat )" + redirections + "/dev/tcp/" +
                std::string(kWorkloadLink.host_address) + '/' + std::to_string(kTransferPort) + R"("])");
  return {::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC), "accept"};
}

double BareVm::upload(size_t bytes) {
  const File socket = connect_cat("> transfer < ");
  const std::string piece(kTransferPiece, 'x');
  const Stopwatch stopwatch;
  for (size_t sent = 0; sent < bytes; sent += piece.size())
    socket.write(std::string_view(piece).substr(0, bytes - sent));
  ::shutdown(socket.get(), SHUT_WR);
  await_exit();
  return stopwatch.milliseconds();
}

double BareVm::download(size_t bytes) {
  const File socket = connect_cat("transfer > ");
  std::string piece(kTransferPiece, '\0');
  const Stopwatch stopwatch;
  size_t received = 0;
  while (const ssize_t got = must(::read(socket.get(), piece.data(), piece.size()), "read")) received += got;
  const double taken = stopwatch.milliseconds();
  await_exit();
  if (received != bytes) throw std::runtime_error("the download was " + std::to_string(received) + " bytes");
  return taken;
}

double BareVm::stop_and_copy() {
  must(::ftruncate(copy_.get(), 0), "empty the copy");
  if (source_.is_firecracker()) {
    const Stopwatch stopwatch;
    ask_firecracker("PATCH /vm", R"({"state":"Paused"})");
    ask_firecracker("PUT /snapshot/create",
                    R"({"snapshot_path":"/files/state","mem_file_path":"/files/copy"})");
    ask_firecracker("PATCH /vm", R"({"state":"Resumed"})");
    return stopwatch.milliseconds();
  }
  ask_qemu("migrate-set-parameters", R"({"max-bandwidth":1000000000000})");
  const Stopwatch stopwatch;
  ask_qemu("stop");
  ask_qemu("migrate", R"({"uri":"file:/files/copy"})");
  while (true) {
    const std::string progress = ask_qemu("query-migrate");
    if (progress.contains(R"("completed")")) break;
    if (progress.contains(R"("failed")")) throw std::runtime_error("QEMU's copy failed: " + progress);
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  ask_qemu("cont");
  return stopwatch.milliseconds();
}

}  // namespace space::baseline
