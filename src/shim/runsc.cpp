#include "shim/runsc.h"

#include <spawn.h>
#include <sys/wait.h>

#include "base/json.h"
#include "base/limits.h"
#include "base/undo.h"
#include "protocol/multiplexer.h"
#include "shim/pages.h"
#include "shim/saved_files.h"

namespace space::shim {
namespace {

enum StartFile : uint8_t { root_image, agent_image, saved_files, saved_state, memory_map, saved_memory };

// As runsc has them.
constexpr std::string_view kPrewarmer = "gvisor-sentry-prewarmer";
constexpr std::string_view kCapabilities =
    "CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID KILL SETGID SETUID SETPCAP LINUX_IMMUTABLE "
    "NET_BIND_SERVICE NET_BROADCAST NET_ADMIN NET_RAW IPC_LOCK IPC_OWNER SYS_MODULE SYS_RAWIO SYS_CHROOT "
    "SYS_PTRACE SYS_PACCT SYS_ADMIN SYS_BOOT SYS_NICE SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG MKNOD LEASE "
    "AUDIT_WRITE AUDIT_CONTROL SETFCAP MAC_OVERRIDE MAC_ADMIN SYSLOG WAKE_ALARM BLOCK_SUSPEND AUDIT_READ "
    "PERFMON BPF CHECKPOINT_RESTORE";

fs::path in_memory(std::string_view name) {
  return fs::path(kMemoryFolder) / name;
}

// runsc takes paths, and the shim is the first process that it can see.
std::string path_of(int descriptor) {
  return concat("/proc/1/fd/", descriptor);
}

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::string container_spec(const GuestStart& start) {
  json::array all;
  for (const std::string_view name : split(kCapabilities, ' ')) all.emplace_back(concat("CAP_", name));
  const auto mount = [](std::string_view type, std::string_view at, std::string_view source) {
    return json::object{{"type", type}, {"destination", at}, {"source", source}};
  };
  return json::serialize(json::object{
      {"ociVersion", "1.1.0"},
      {"root", json::object{{"path", "/tmp"}}},
      {"process",
       json::object{
           {"args", json::array{"/dev/spaceport/agent", "gvisor", concat(start.shape.vcpus)}},
           {"env", json::array{"HOME=/"}},
           {"cwd", "/"},
           {"user", json::object{{"uid", 0}, {"gid", 0}}},
           {"capabilities", json::object{{"bounding", all}, {"effective", all}, {"permitted", all}}}}},
      {"mounts", json::array{mount("cgroup", "/sys/fs/cgroup", "cgroup"),
                             mount("erofs", "/dev/spaceport", path_of(start.files[agent_image].get()))}},
      {"linux", json::object{{"namespaces",
                              json::array{json::object{{"type", "network"}, {"path", "/proc/1/ns/net"}}}}}},
      {"annotations",
       json::object{{"dev.gvisor.spec.rootfs.type", "erofs"},
                    {"dev.gvisor.spec.rootfs.source", path_of(start.files[root_image].get())},
                    {"dev.gvisor.spec.rootfs.overlay", concat("dir=", kWorkFolder)},
                    {"dev.gvisor.spec.rootfs.options", concat("size=", start.shape.disk_bytes)}}}});
}

std::vector<std::string> runsc_flags() {
  return {concat("--root=", kMemoryFolder), "--platform=systrap", "--network=sandbox", "--net-raw",
          "--allow-packet-socket-write", "--allow-suid", "--in-sandbox-cgroup=v2", "--ignore-cgroups",
          "--host-settings=ignore",
          // Or the guest's root could kill the agent.
          "--signal-unkillable-policy=linux", "--restore-spec-validation=ignore",
          "--tar-timestamp-resolution=nanoseconds", "--panic-log=/proc/1/fd/2",
          concat("--overlay2=root:dir=", kWorkFolder)};
}

// Links to its side programs, with this one in the place of the first that it runs.
Status link_side_programs(const fs::path& real, const Shape& shape) {
  const fs::path folder = in_memory("bin");
  TRY(make_folder(folder));
  for (const std::string& name : TRY(list_folder(real))) {
    const fs::path target = name == kPrewarmer ? fs::path(kShimProgram) : real / name;
    TRY(check(::symlink(target.c_str(), (folder / name).c_str()), "link ", name));
  }
  return write_file(in_memory("shape"), encode_json(shape));
}

Status run_runsc(std::vector<std::string> arguments, int link) {
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  const Undo free_actions([&] { ::posix_spawn_file_actions_destroy(&actions); });
  ::posix_spawn_file_actions_adddup2(&actions, link, protocol::kGuestLinkDescriptor);
  ::posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  std::vector<std::string> variables{concat("GVISOR_SIDECAR_BINARIES_DIR=", in_memory("bin")), "GOGC=off"};
  pid_t runsc = 0;
  const int error = ::posix_spawn(&runsc, arguments[0].c_str(), &actions, nullptr,
                                  pointers_to(arguments).data(), pointers_to(variables).data());
  if (error != 0) return os_failure(error, concat("run ", arguments[0]));
  int status = 0;
  TRY(check(TEMP_FAILURE_RETRY(::waitpid(runsc, &status, 0)), "wait for runsc"));
  return status == 0 ? Status() : fail(Code::internal, "runsc did not start the guest");
}

Result<std::vector<fs::path>> lay_out_memory(const Descriptors& files) {
  const int memory = files[saved_memory].get();
  const std::string map = TRY(read_all(files[memory_map].get(), kLargestMapBytes));
  std::vector paths{in_memory("pages_meta.img"), in_memory("pages.img"), in_memory("checkpoint.img")};
  TRY(write_file(paths[0], map));
  TRY(pack_pages(memory, TRY(saved_spans(map, TRY(file_size(memory)))),
                 TRY(open_file(paths[1], O_WRONLY | O_CREAT)).get()));
  const int state = files[saved_state].get();
  TRY(append_span(state, {0, TRY(file_size(state))}, TRY(open_file(paths[2], O_WRONLY | O_CREAT)).get()));
  return paths;
}

}  // namespace

Result<pid_t> start_guest(const GuestStart& start) {
  const fs::path version = fs::path(kVersionsFolder) / start.shape.version;
  if (!path_exists(version / "runsc"))
    return fail(Code::not_found, "gVisor ", start.shape.version, " is not installed");
  TRY(link_side_programs(version / "gvisor-bin", start.shape));
  TRY(write_file(in_memory("config.json"), container_spec(start)));

  const bool has_memory = start.files.size() > saved_memory;
  std::vector<std::string> arguments = runsc_flags();
  arguments.insert(arguments.begin(), version / "runsc");
  arguments.insert(arguments.end(),
                   {has_memory ? "restore" : "run", "--detach", concat("--bundle=", kMemoryFolder),
                    concat("--pid-file=", in_memory("pid")), concat("--user-log=", path_of(start.reports))});
  std::vector<fs::path> laid_out;
  const Undo tidy([&] {
    for (const fs::path& path : laid_out) ::unlink(path.c_str());
  });
  if (start.files.size() > saved_files) {
    const fs::path prefix = fs::path(kWorkFolder) / "fs";
    laid_out = TRY(split_saved_files(start.files[saved_files].get(), prefix));
    arguments.push_back(concat("--fs-restore-image-path=", prefix));
  }
  if (has_memory) {
    std::ranges::move(TRY(lay_out_memory(start.files)), std::back_inserter(laid_out));
    arguments.insert(arguments.end(), {concat("--image-path=", kMemoryFolder), "--background=false"});
  }
  arguments.emplace_back(kContainerName);
  TRY(run_runsc(std::move(arguments), start.link));
  return parse_integer<pid_t>(TRY(read_file(in_memory("pid")))).value_or(0);
}

Status exec_sentry(std::vector<std::string> arguments) {
  const Shape shape = TRY(decode_json<Shape>(TRY(read_file(in_memory("shape")))));
  const Fd store =
      TRY(own(::open(std::string(kWorkFolder).c_str(), O_RDWR | O_TMPFILE, 0600), "make the guest's store"));
  // The last is the container's name. With one processor, every system call would be a switch of threads.
  arguments.insert(arguments.end() - 1, {concat("--cpu-num=", std::max(shape.vcpus, 2U)),
                                         concat("--total-memory=", shape.memory_bytes),
                                         concat("--gofer-filestore-fds=", store.get())});
  const fs::path real = fs::path(kVersionsFolder) / shape.version / "gvisor-bin" / kPrewarmer;
  return check(::execv(real.c_str(), pointers_to(arguments).data()), "run ", real);
}

}  // namespace space::shim
