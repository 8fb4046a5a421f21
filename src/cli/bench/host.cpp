#include "cli/bench/host.h"

#include <spawn.h>
#include <sys/wait.h>

#include <algorithm>
#include <set>

#include "base/ids.h"
#include "base/subprocess.h"
#include "base/undo.h"
#include "cli/command.h"
#include "runtime/firecracker/release.h"
#include "runtime/gvisor/files.h"
#include "runtime/gvisor/versions.h"
#include "runtime/qemu/arguments.h"
#include "server/settings.h"

namespace space::cli::bench {
namespace {

constexpr std::string_view kBaselineName = "space-baseline";
// The pool is mounted only where the server and its launcher see it.
constexpr std::string_view kSnapshotsOfProcess = "root/run/spaceport/data/pool/snapshots";

Result<fs::path> find_baseline() {
  std::error_code ignored;
  fs::path beside = fs::read_symlink("/proc/self/exe", ignored).replace_filename(kBaselineName);
  if (path_exists(beside)) return beside;
  if (const auto found = find_program(kBaselineName)) return *found;
  return fail(Code::not_found, "the program ", kBaselineName, " is neither beside this one nor on PATH");
}

Result<fs::path> find_vmm(const std::string& runtime, const std::string& given) {
  const std::string cache_dir = variable("SPACE_CACHE_DIR").value_or(server::Settings().cache_dir);
  if (runtime == "firecracker")
    return runtime::firecracker::find_firecracker({.cache_dir = cache_dir, .setting = given});
  if (runtime == "gvisor") {
    if (!given.empty()) return given;
    return runtime::gvisor::versions_folder(cache_dir) / runtime::gvisor::kPinnedVersion / "runsc";
  }
  if (const auto found = find_program(given.empty() ? "qemu-system-x86_64" : given)) return *found;
  return fail(Code::not_found, "QEMU was not found: name it with --vmm");
}

// Of the processes that see the snapshot, the server alone is not root.
Result<fs::path> find_server(const std::string& snapshot_id) {
  if (!is_id("snap_", snapshot_id)) return fail(Code::invalid, "the server named no snapshot");
  for (const std::string& name : TRY(list_folder("/proc"))) {
    fs::path process = fs::path("/proc") / name;
    if (!parse_integer<pid_t>(name) || !path_exists(process / kSnapshotsOfProcess / snapshot_id)) continue;
    if (!read_file(process / "status").value_or("\nUid:\t0\t").contains("\nUid:\t0\t")) return process;
  }
  return fail(Code::not_found, "the server runs on another host");
}

}  // namespace

Baseline::~Baseline() {
  socket_.abort();
  ::waitpid(pid_, nullptr, 0);
}

Result<double> Baseline::ask(std::string_view request) {
  const Deadline deadline = after(15min);
  // One that has ended has left its reason to be read.
  (void)socket_.write(concat(request, '\n'), deadline);
  std::string reply;
  while (!reply.ends_with('\n')) {
    std::array<char, 512> buffer;
    const size_t got = TRY(context(socket_.read(buffer, deadline), kBaselineName));
    if (got == 0) break;
    reply.append(buffer.data(), got);
  }
  double milliseconds = 0;
  if (std::from_chars(reply.data(), reply.data() + reply.size(), milliseconds).ec == std::errc())
    return milliseconds;
  return fail(Code::internal, kBaselineName, " failed: ", printable(trim(reply)));
}

Result<ServerHost> ServerHost::find(const std::string& snapshot_id, const std::string& runtime,
                                    const std::string& vmm) {
  if (::geteuid() != 0) return fail(Code::forbidden, "this is not run as root");
  ServerHost host;
  host.runtime_ = runtime;
  host.server_ = TRY(find_server(snapshot_id));
  host.baseline_ = TRY(find_baseline());
  host.vmm_ = fs::absolute(TRY(find_vmm(runtime, vmm)));
  return host;
}

Result<std::unique_ptr<Baseline>> ServerHost::start_baseline(const std::string& snapshot_id,
                                                             runtime::Size size) const {
  if (!is_id("snap_", snapshot_id)) return fail(Code::invalid, "the server named no snapshot");
  const fs::path snapshot = server_ / kSnapshotsOfProcess / snapshot_id;
  if (runtime_ == "gvisor")
    return spawn_baseline({baseline_, "--runsc", runtime::gvisor::GuestFiles{snapshot}.root(), vmm_});
  std::vector<std::string> words{baseline_, snapshot, vmm_};
  if (runtime_ != "firecracker") {
    std::ranges::move(runtime::qemu::restore_arguments({runtime::isolation_of(runtime_), size}),
                      std::back_inserter(words));
    // The same machine, without the system call filter.
    if (const auto filter = std::ranges::find(words, "-sandbox"); filter != words.end())
      words.erase(filter, filter + 2);
  }
  return spawn_baseline(std::move(words));
}

Result<std::unique_ptr<Baseline>> ServerHost::start_on_host(std::string_view template_digest) const {
  const std::string digest(template_digest.substr(template_digest.find(':') + 1));
  const fs::path image = (server_ / kSnapshotsOfProcess).parent_path() / "images" / concat(digest, ".disk");
  // No guest has written those, so the host may mount them.
  if (digest.contains('/') || !path_exists(image))
    return fail(Code::invalid, "only a built-in template can be run on the host");
  return spawn_baseline({baseline_, "--host", image});
}

Result<std::unique_ptr<Baseline>> ServerHost::spawn_baseline(std::vector<std::string> words) const {
  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);

  auto [ours, theirs] = TRY(Socket::pair());
  TRY(check(::fcntl(theirs.descriptor(), F_SETFL, 0), "fcntl"));
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  const Undo tidy([&] { ::posix_spawn_file_actions_destroy(&actions); });
  for (const int number : {STDIN_FILENO, STDOUT_FILENO})
    ::posix_spawn_file_actions_adddup2(&actions, theirs.descriptor(), number);
  pid_t pid = 0;
  if (const int error = ::posix_spawn(&pid, argv[0], &actions, nullptr, argv.data(), environ); error != 0)
    return os_failure(error, concat("run ", baseline_));
  return std::make_unique<Baseline>(pid, std::move(ours));
}

Result<double> ServerHost::server_cpu_seconds() const {
  clockid_t clock{};
  const pid_t pid = parse_integer<pid_t>(server_.filename().native()).value_or(-1);
  if (const int error = ::clock_getcpuclockid(pid, &clock); error != 0)
    return os_failure(error, "find the server's clock");
  timespec used{};
  TRY(check(::clock_gettime(clock, &used), "read the server's clock"));
  return static_cast<double>(used.tv_sec) + (static_cast<double>(used.tv_nsec) / 1e9);
}

Result<double> used_memory_mib() {
  // MemFree would be simpler, but leaves out the free pages that each processor keeps at hand.
  static const std::set<std::string_view> kHolders{"AnonPages",  "Cached",      "Buffers", "Slab",
                                                   "PageTables", "VmallocUsed", "Percpu",  "SecPageTables"};
  const std::string report = TRY(read_file("/proc/meminfo"));
  uint64_t kib = 0;
  for (const std::string_view line : split(report, '\n')) {
    if (!kHolders.contains(line.substr(0, line.find(':')))) continue;
    kib += parse_integer<uint64_t>(split(trim(line.substr(line.find(':') + 1)), ' ').front()).value_or(0);
  }
  return static_cast<double>(kib) / 1024;
}

}  // namespace space::cli::bench
