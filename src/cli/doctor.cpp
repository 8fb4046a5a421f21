// What this host can do. It changes nothing, and needs no root.
#include <linux/magic.h>
#include <sys/statfs.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cstring>

#include "base/subprocess.h"
#include "cli/api.h"
#include "cli/doctor.h"
#include "cli/option_values.h"
#include "cli/output.h"
#include "http/client.h"
#include "launcher/cgroups.h"
#include "machines/runtime_choice.h"
#include "runtime/firecracker/release.h"
#include "runtime/gvisor/versions.h"
#include "runtime/host.h"
#include "server/host.h"

namespace space::cli {
namespace {

// A note is worth knowing; a problem keeps sandboxes from starting.
enum class Verdict : uint8_t { ok, note, problem };
BOOST_DESCRIBE_ENUM(Verdict, ok, note, problem)

struct Finding {
  std::string name;
  Verdict verdict = Verdict::ok;
  std::string message;
};
BOOST_DESCRIBE_STRUCT(Finding, (), (name, verdict, message))

struct Report {
  std::string data_dir;
  std::optional<std::string> runtime;
  std::optional<json::value> server;  // Its /readyz.
  std::vector<Finding> checks;
};
BOOST_DESCRIBE_STRUCT(Report, (), (data_dir, runtime, server, checks))

void check_upgrades(const std::optional<runtime::Fingerprint>& last, const launcher::Options& programs,
                    Report& report) {
  const std::string& runtime = *report.runtime;
  const auto installed = [&]() -> Result<runtime::Fingerprint> {
    if (runtime == "gvisor") return runtime::gvisor::fingerprint_of(programs.gvisor);
    const fs::path& program = runtime == "firecracker" ? programs.firecracker : programs.qemu;
    return runtime::make_fingerprint(runtime, TRY(runtime::Version::of_program(program)).to_string());
  }();
  if (!installed) return report.checks.push_back({"upgrades", Verdict::note, installed.error().message});
  Upgrades upgrades{.last_served = last, .installed = *installed};
  upgrades.look_at_host();
  const std::vector<std::string> warnings = warnings_of(upgrades);
  for (const std::string& warning : warnings) report.checks.push_back({"upgrades", Verdict::note, warning});
  if (!warnings.empty()) return;
  report.checks.push_back(
      {"upgrades", Verdict::ok,
       concat("none in sight would cost saved memory",
              ::geteuid() == 0 ? "" : "; with sudo, this also checks what the server last ran with")});
}

void check_runtimes(const server::Settings& settings, Report& report) {
  // Only root may read it.
  const std::optional<runtime::Fingerprint> last =
      machines::read_last_runtime(fs::path(settings.data_dir) / "state" / machines::kLastRuntimeFile)
          .value_or(std::nullopt);
  const std::string wanted = settings.runtime == "auto" && last ? last->runtime : settings.runtime;
  const launcher::Options programs{
      .qemu =
          settings.qemu.empty() ? find_program("qemu-system-x86_64").value_or("") : fs::path(settings.qemu),
      .firecracker = runtime::firecracker::find_firecracker(
                         {.cache_dir = settings.cache_dir, .setting = settings.firecracker})
                         .value_or(settings.firecracker),
      .gvisor = runtime::gvisor::versions_folder(settings.cache_dir)};
  for (const std::string& name : runtime::runtime_names()) {
    const Status usable = runtime::check_runtime(name, programs);
    report.checks.push_back(
        {name, usable ? Verdict::ok : Verdict::note, usable ? "usable" : usable.error().message});
    if (usable && !report.runtime && (wanted == "auto" || wanted == name)) report.runtime = name;
  }
  if (!report.runtime) {
    report.checks.push_back(
        {"runtime", Verdict::problem,
         concat("none fits the setting runtime = '", settings.runtime, "'",
                wanted == settings.runtime ? "" : concat(", which keeps to ", wanted, " here"),
                ": mend one of the above, or change the setting")});
  } else if (report.runtime == "emulated") {
    const Status gvisor = runtime::check_runtime("gvisor", programs);
    report.checks.push_back(
        {"runtime", Verdict::note,
         concat("this host gets emulated, which is slow and makes no security promise. ",
                gvisor ? "For gVisor, which is quick and isolated, start the server once with --runtime "
                         "gvisor (sudo make run "
                         "SPACE_RUNTIME=gvisor). Sandboxes and snapshots that exist stay emulated"
                       : gvisor.error().message)});
  } else {
    report.checks.push_back({"runtime", Verdict::ok, concat("this host gets ", *report.runtime)});
  }
  if (report.runtime) check_upgrades(last, programs, report);
}

Finding check_cgroups() {
  std::set<std::string> missing{"cpu", "memory", "pids"};
  for (const launcher::Hierarchy& hierarchy :
       launcher::find_hierarchies(read_file("/proc/self/mounts").value_or(""))) {
    if (::access(hierarchy.folder.c_str(), W_OK) < 0 && errno == EROFS) {
      return {"cgroups", Verdict::problem,
              concat(hierarchy.folder, " is read-only: in a container, make it privileged")};
    }
    for (const std::string& name : hierarchy.controllers) missing.erase(name);
    const std::string offered = read_file(hierarchy.folder / "cgroup.controllers").value_or("");
    for (const std::string_view name : split(trim(offered), ' ')) missing.erase(std::string(name));
  }
  if (missing.empty()) return {"cgroups", Verdict::ok, "cpu, memory and pids can be limited"};
  return {"cgroups", Verdict::problem,
          concat("missing ", join({missing.begin(), missing.end()}, ", "),
                 ": enable each, and mount it under /sys/fs/cgroup")};
}

void check_kvm_starts(Report& report) {
  utsname host{};
  if (!report.runtime || runtime::isolation_of(*report.runtime) != runtime::Isolation::hardware ||
      ::uname(&host) < 0)
    return;
  if (!kvm_waits_for_cgroups(host.release, read_file("/proc/self/mounts").value_or(""),
                             read_file("/sys/module/kvm/parameters/nx_huge_pages").value_or("")))
    return;
  report.checks.push_back({"starts", Verdict::note,
                           "on this kernel each new VM may wait for the host's cgroup lock: mount "
                           "/sys/fs/cgroup with the option favordynmods"});
}

Finding check_device(const std::string& name, const fs::path& device, std::string_view module) {
  if (path_exists(device)) return {name, Verdict::ok, concat(device, " is there")};
  return {name, Verdict::problem,
          concat(device, " is missing: run 'sudo modprobe ", module, "', or pass it into the container")};
}

Finding check_program(const std::string& name, std::string_view package, Verdict without) {
  if (const auto path = find_program(name)) return {name, Verdict::ok, *path};
  return {name, without, concat("missing: install the package ", package)};
}

// The data folder may not exist yet, or may be closed to this user.
struct statfs filesystem_of(const fs::path& folder) {
  struct statfs status{};
  fs::path path = fs::absolute(folder.empty() ? "." : folder);
  while (::statfs(path.c_str(), &status) < 0 && path.has_relative_path()) path = path.parent_path();
  return status;
}

void check_disk(const server::Settings& settings, std::vector<Finding>& checks) {
  const struct statfs disk = filesystem_of(settings.data_dir);
  const uint64_t free_mib = disk.f_bavail * disk.f_bsize / kMiB;
  const std::string free = concat(free_mib, " MiB free for ", settings.data_dir);
  if (free_mib > settings.min_free_disk_mib) {
    checks.push_back({"disk", Verdict::ok, free});
  } else {
    checks.push_back({"disk", Verdict::problem,
                      concat(free, ", and min_free_disk_mib is ", settings.min_free_disk_mib,
                             ": free some, or set data_dir to another disk")});
  }
  if (disk.f_type == XFS_SUPER_MAGIC || disk.f_type == BTRFS_SUPER_MAGIC) {
    checks.push_back({"pool", Verdict::ok,
                      "the data folder is on XFS or Btrfs, which can reflink unless it was made without"});
    return;
  }
  const bool has_xfs = read_file("/proc/filesystems").value_or("").contains("\txfs\n");
  checks.push_back({"pool", has_xfs ? Verdict::ok : Verdict::note,
                    concat("the pool is a loop-mounted XFS file",
                           has_xfs ? "" : ", but XFS is not loaded: check that 'sudo modprobe xfs' works")});
  checks.push_back(check_device("loop", "/dev/loop-control", "loop"));
  checks.push_back(check_program("mkfs.xfs", "xfsprogs", Verdict::problem));
}

void check_memory(const server::Settings& settings, std::vector<Finding>& checks) {
  struct sysinfo host{};
  ::sysinfo(&host);
  const uint64_t mib = host.totalram * host.mem_unit / kMiB;
  const uint32_t each = runtime::Size().memory_mib;
  const auto fit = static_cast<int64_t>(static_cast<double>(mib) * settings.memory_overcommit / each);
  checks.push_back({"memory", fit > 0 ? Verdict::ok : Verdict::problem,
                    concat(mib, " MiB, for at most ", fit, " sandboxes of ", each, " MiB",
                           fit > 0 ? "" : ": add memory, or raise memory_overcommit")});
  if (host.totalswap > 0) {
    checks.push_back(
        {"swap", Verdict::note, "is on, so guests' memory can reach the disk: turn it off or encrypt it"});
  }
  if (trim(read_file("/sys/devices/system/cpu/smt/active").value_or("")) == "1") {
    checks.push_back({"smt", Verdict::note,
                      "is on, so guests may share a core: boot with nosmt if tenants distrust each other"});
  }
}

Result<json::value> ask_server(const Arguments& arguments, const server::Settings& settings) {
  Result<server::Connection> connection = read_connection(settings.data_dir);
  if (!connection) connection = find_connection(arguments);
  // /readyz needs no key.
  const std::string url = connection ? connection->api_url : concat("http://", settings.listen);
  const http::Response response =
      TRY(TRY(http::Client::for_url(url)).call({.target = "/readyz", .patience = 5s}));
  json::value reply = TRY(parse_json(response.body));
  if (!value_at(reply, "/ready").is_bool()) return fail(Code::invalid, url, " is not a Spaceport server");
  reply.get_object()["url"] = url;
  return reply;
}

Finding check_port(const std::string& setting, const std::string& address) {
  const Result<Endpoint> endpoint = Endpoint::parse(address);
  const Result<Listener> bound = endpoint ? Listener::bind(*endpoint) : Failure(endpoint.error());
  if (bound) return {setting, Verdict::ok, concat(address, " is free")};
  // The server binds as root.
  return {setting, bound.error().code == Code::forbidden ? Verdict::note : Verdict::problem,
          concat(bound.error().message, ": free it, or change the setting ", setting)};
}

void check_server(const Arguments& arguments, const server::Settings& settings, Report& report) {
  const Result<json::value> reply = ask_server(arguments, settings);
  if (!reply) {
    report.checks.push_back(
        {"server", Verdict::note, "not running: 'sudo make run' or 'sudo space serve' starts it"});
    report.checks.push_back(check_port("listen", settings.listen));
    report.checks.push_back(check_port("data_listen", settings.data_listen));
    return;
  }
  report.server = *reply;
  const std::string url = text_at(*reply, "/url");
  if (value_at(*reply, "/ready") == true) {
    report.checks.push_back({"server", Verdict::ok,
                             concat(url, " is ready, with the runtime ", text_at(*reply, "/runtime"),
                                    " (isolation: ", text_at(*reply, "/isolation"), ')')});
  } else {
    report.checks.push_back(
        {"server", Verdict::note, concat(url, " is not ready: ", text_at(*reply, "/message"))});
  }
}

Result<int> doctor(const Arguments& arguments) {
  if (arguments.flag("isolation")) return check_isolation(arguments);
  const server::Settings settings = TRY(load_settings(arguments));
  Report report{.data_dir = settings.data_dir};
  check_runtimes(settings, report);
  report.checks.push_back(check_cgroups());
  check_kvm_starts(report);
  report.checks.push_back(check_device("tun", "/dev/net/tun", "tun"));
  check_disk(settings, report.checks);
  check_memory(settings, report.checks);
  // Only building the base image needs these.
  report.checks.push_back(check_program("mmdebstrap", "mmdebstrap", Verdict::note));
  report.checks.push_back(check_program("mkfs.ext4", "e2fsprogs", Verdict::note));
  if (const Status safe = server::check_plain_http(settings); !safe)
    report.checks.push_back({"tls", Verdict::problem, safe.error().message});
  check_server(arguments, settings, report);

  std::vector<std::vector<std::string>> rows;
  for (const Finding& check : report.checks)
    rows.push_back({std::string(enum_name(check.verdict)), check.name, check.message});
  TRY(arguments.json() ? print_json(to_json(report)) : print_table(rows));
  return std::ranges::count(report.checks, Verdict::problem, &Finding::verdict) > 0 ? 1 : 0;
}

}  // namespace

CommandSpec doctor_command() {
  std::vector<Option> options = setting_options();
  options.push_back(
      {"isolation", "", "Instead, have a root guest of the running server try to reach this machine"});
  return {.name = "doctor",
          .summary = "Show what this host can do, which runtime it gets, and how to mend each lack",
          .options = options,
          .run = doctor};
}

// Linux 6.0 made the lock slow to take. Later kernels start KVM's worker in its VMM's cgroup.
bool kvm_waits_for_cgroups(const std::string& kernel, std::string_view mounts,
                           std::string_view nx_huge_pages) {
  return ::strverscmp(kernel.c_str(), "6.0") >= 0 && ::strverscmp(kernel.c_str(), "6.12") < 0 &&
         !mounts.contains("favordynmods") && trim(nx_huge_pages) != "never";
}

void Upgrades::look_at_host() {
  constexpr std::string_view kKernelPrefix = "vmlinuz-";
  for (const std::string& name : list_folder("/boot").value_or(std::vector<std::string>())) {
    if (name.starts_with(kKernelPrefix)) kernels.push_back(name.substr(kKernelPrefix.size()));
  }
  if (installed.runtime == "firecracker" || installed.runtime == "gvisor") return;
  // A host without apt, or without its lists, has no candidate.
  std::ignore = run_program({"apt-cache", "show", "--no-generate", "--no-all-versions", "qemu-system-x86"},
                            [&](std::string_view line) {
                              if (!line.starts_with("Version: ")) return;
                              // As in "Version: 1:10.0.2+ds-2".
                              const auto version =
                                  runtime::Version::find_in(line.substr(line.rfind(':') + 1));
                              if (version) qemu_candidate = version->to_string();
                            });
}

std::vector<std::string> warnings_of(const Upgrades& upgrades) {
  const runtime::Fingerprint& installed = upgrades.installed;
  std::vector<std::string> warnings;
  const auto compare = [&](const runtime::Fingerprint& before, const runtime::Fingerprint& later,
                           std::string_view event, std::string_view remedy) {
    if (const Status kept = runtime::check_restorable(before, later); !kept) {
      warnings.push_back(concat("after ", event,
                                ", a suspended sandbox or a checkpoint would boot from its disk (",
                                kept.error().message, "). To keep memory, ", remedy));
    }
  };
  if (upgrades.last_served)
    compare(*upgrades.last_served, installed, "the server's next start", "put back what it last ran with");
  const auto is_older = [](const std::string& one, const std::string& other) {
    return ::strverscmp(one.c_str(), other.c_str()) < 0;
  };
  if (const auto newest = std::ranges::max_element(upgrades.kernels, is_older);
      newest != upgrades.kernels.end() && is_older(installed.host_kernel, *newest)) {
    runtime::Fingerprint rebooted = installed;
    rebooted.host_kernel = *newest;
    compare(installed, rebooted, "a reboot", "boot a kernel of the present series");
  }
  if (upgrades.qemu_candidate && is_older(installed.vmm_version, *upgrades.qemu_candidate)) {
    runtime::Fingerprint upgraded = installed;
    upgraded.vmm_version = *upgrades.qemu_candidate;
    compare(installed, upgraded, "apt's next upgrade", "run 'sudo apt-mark hold qemu-system-x86'");
  }
  return warnings;
}

}  // namespace space::cli
