#include "harness.h"

#include <poll.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <iostream>
#include <thread>

#include "base/ids.h"
#include "base/subprocess.h"
#include "launcher/cgroups.h"
#include "runtime/gvisor/versions.h"
#include "runtime/memory_image.h"
#include "templates/image/base_image.h"
#include "templates/image/disk.h"

namespace space::conformance {
namespace {

std::string setting(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

void copy_sparse(int from, const fs::path& to) {
  const Fd copy = must(open_file(to, O_WRONLY | O_CREAT | O_EXCL));
  const uint64_t size = must(file_size(from));
  must(check(::ftruncate(copy.get(), static_cast<off_t>(size)), "size ", to));
  std::string buffer(kMiB, '\0');
  for (const runtime::Range& range : must(runtime::data_ranges(from, size))) {
    for (uint64_t at = range.offset; at < range.end(); at += buffer.size()) {
      const size_t got = must(read_at(from, {buffer.data(), std::min(buffer.size(), range.end() - at)}, at));
      must(write_at(copy.get(), {buffer.data(), got}, at));
    }
  }
}

// One data folder and one boot serve all the tests.
class World : public ::testing::Environment {
 public:
  void SetUp() override {
    folder_.emplace();
    const auto image =
        must(templates::ensure_base_image({.cache_dir = setting("SPACE_CACHE_DIR", "/var/cache/spaceport")},
                                          [](std::string_view step) { std::cerr << step << '\n'; }));
    const std::string initramfs = must(templates::make_initramfs(image));
    // The server's user may be unable to walk to the cache.
    const Fd disk = must(open_file(image.disk, O_RDONLY));
    const Fd kernel_image = must(open_file(image.kernel, O_RDONLY));
    as_server([&](Server& server) {
      const runtime::MachineSpec spec = server.spec_of(Server::new_machine_id());
      const runtime::Kernel kernel = server.kernel();
      for (const fs::path& folder : {spec.folder, kernel.image.parent_path()}) must(make_folder(folder));
      copy_sparse(disk.get(), spec.folder / "image");
      must(server.runtime().make_disk(spec.folder, spec.folder / "image", must(file_size(disk.get()))));
      copy_sparse(kernel_image.get(), kernel.image);
      must(write_file(kernel.initramfs, initramfs));
      must(write_file(kernel.agent_image, must(templates::make_agent_image())));

      const Guest guest = server.greet(spec, must(server.runtime().boot(spec, kernel)));
      EXPECT_THAT(guest.run("uname -r"), ::testing::HasSubstr(is_gvisor() ? "gvisor" : image.kernel_release));
      must(rename_path(server.capture(guest).folder, server.template_files().folder));
      server.destroy_all();
    });
  }

  void TearDown() override { folder_.reset(); }

  fs::path data_dir() const { return folder_.value().path() / "data"; }

 private:
  std::optional<testing::TempFolder> folder_;
};

World* const world = static_cast<World*>(::testing::AddGlobalTestEnvironment(new World));

protocol::StartProcess shell(const std::string& script, bool attach) {
  return {.id = new_id("proc_"),
          .command = {.argv = {"/bin/sh", "-ec", script}, .user = "root"},
          .attach = attach};
}

}  // namespace

std::string Guest::run(const std::string& script) const {
  const Deadline deadline = after(kPatience);
  auto call = must(agent->begin(shell(script, true), deadline));
  must(call.channel().receive_message<protocol::Process>(deadline));
  for (std::string output;;) {
    const Result<protocol::Frame> received = call.channel().receive(deadline);
    if (!received) must(context(received, script, '\n', vm->console()));
    const protocol::Frame& frame = *received;
    if (frame.kind == protocol::FrameKind::message) {
      EXPECT_EQ(must(protocol::Channel::decode<protocol::Exit>(frame)).code, 0) << script << '\n' << output;
      return output;
    }
    output += frame.bytes;
  }
}

void Guest::start(const std::string& script) const {
  must(agent->call(shell(script, false), after(kPatience)));
}

std::string runtime_name() {
  return setting("SPACE_RUNTIME", "emulated");
}

launcher::Options launcher_options() {
  return {.data_dir = world->data_dir(),
          .qemu = find_program("qemu-system-x86_64").value_or(""),
          .firecracker = setting("SPACE_FIRECRACKER", ""),
          .gvisor = runtime::gvisor::versions_folder(setting("SPACE_CACHE_DIR", "/var/cache/spaceport"))};
}

Server::Server(runtime::RateLimits limits)
    : launcher_(must(launcher::Launcher::start(launcher_options()))),
      runtime_(must(runtime::make_runtime(runtime_name(),
                                          {.programs = launcher_options(),
                                           .rate_limits = limits,
                                           .converters = templates::image_converters()},
                                          *launcher_))) {
  must(launcher_->drop_root());
  // No guard makes it grow here.
  if (launcher_->pool_is_image()) must(launcher_->resize_pool(uint64_t{4} << 30));
}

std::string Server::new_machine_id() {
  return new_id(launcher::kMachineIdPrefix);
}

runtime::MachineSpec Server::spec_of(const std::string& id) const {
  return {.id = id, .size = kSize, .folder = launcher_->folders().pool / id};
}

runtime::SnapshotFiles Server::template_files() const {
  return {launcher_->folders().pool / "template"};
}

runtime::SnapshotFiles Server::new_snapshot_folder() const {
  runtime::SnapshotFiles files{launcher_->folders().pool / new_id("snapshot_")};
  must(make_folder(files.folder));
  return files;
}

runtime::MachineSpec Server::prepare(const runtime::SnapshotFiles& from, const std::string& id) const {
  runtime::MachineSpec spec = spec_of(id);
  must(make_folder(spec.folder));
  must(runtime_->copy_disk(from.folder, spec.folder));
  return spec;
}

runtime::Kernel Server::kernel() const {
  const fs::path folder = launcher_->folders().pool / "kernel";
  return {.image = folder / "image", .initramfs = folder / "initramfs", .agent_image = folder / "agent"};
}

Guest Server::boot(const fs::path& from) {
  const runtime::MachineSpec spec = prepare({from}, new_machine_id());
  return greet(spec, must(runtime_->boot(spec, kernel())));
}

Guest Server::restore(const runtime::SnapshotFiles& from, const std::string& id) {
  const runtime::MachineSpec spec = prepare(from, id);
  return greet(spec, must(runtime_->restore(spec, from)));
}

Guest Server::greet(const runtime::MachineSpec& spec, std::unique_ptr<runtime::Vm> vm) {
  auto agent = std::make_unique<protocol::AgentClient>(
      [this, id = spec.id](Deadline deadline) { return runtime_->connect_agent(id, deadline); });
  const Deadline deadline = after(kPatience);
  while (true) {
    const auto greeted = agent->call(protocol::Greet{.time = now(),
                                                     .entropy_hex = to_hex(random_bytes(32)),
                                                     .sandbox_id = spec.id,
                                                     .hostname = "guest",
                                                     .default_user = "root"},
                                     deadline);
    if (greeted) return {spec, std::move(vm), std::move(agent)};
    // A booting guest has its address a little before its agent listens.
    if (wait_for(vm->exit_descriptor(), POLLIN, after(50ms)) || Steady::now() > deadline) {
      must(context(greeted, vm->console()));
    }
  }
}

runtime::SnapshotFiles Server::capture(const Guest& guest, runtime::AfterCapture then) const {
  runtime::SnapshotFiles files = new_snapshot_folder();
  must(guest.vm->capture(files, then));
  return files;
}

void Server::destroy_all() {
  for (const std::string& id : must(launcher_->list())) must(launcher_->destroy(id));
  const fs::path& pool = launcher_->folders().pool;
  for (const std::string& name : must(list_folder(pool))) {
    if (name != "template" && name != "kernel") must(remove_tree(pool / name));
  }
}

int run_server(const std::function<void(Server&)>& work, const std::function<void(pid_t)>& meanwhile,
               runtime::RateLimits limits) {
  std::ignore = std::fflush(nullptr);
  const pid_t child = ::fork();
  must(check(child, "fork"));
  if (child == 0) {
    const bool failed_before = ::testing::Test::HasFailure();
    try {
      Server server(limits);
      work(server);
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
    }
    std::ignore = std::fflush(nullptr);
    ::_exit(::testing::Test::HasFailure() && !failed_before ? 1 : 0);
  }
  if (meanwhile) meanwhile(child);
  int status = 0;
  must(check(::waitpid(child, &status, 0), "wait"));
  return status;
}

void as_server(const std::function<void(Server&)>& work, runtime::RateLimits limits) {
  ASSERT_EQ(run_server(work, {}, limits), 0) << "the server's process failed";
}

std::string proc_file(pid_t pid, std::string_view name) {
  return read_file(concat("/proc/", pid, '/', name)).value_or("");
}

std::string status_field(pid_t pid, std::string_view name) {
  const std::string status = "\n" + proc_file(pid, "status");
  const size_t at = status.find(concat('\n', name, ":\t"));
  if (at == std::string::npos) return "";
  return std::string(split(std::string_view(status).substr(at + name.size() + 3), '\n').front());
}

std::vector<pid_t> processes_of(const std::string& id) {
  std::vector<pid_t> pids;
  for (const std::string& name : must(list_folder("/proc"))) {
    const pid_t pid = parse_integer<pid_t>(name).value_or(0);
    if (proc_file(pid, "cgroup").contains(id) && !status_field(pid, "VmSize").empty()) pids.push_back(pid);
  }
  return pids;
}

pid_t vmm_of(const std::string& id) {
  std::vector<pid_t> pids = processes_of(id);
  std::erase_if(pids, [](pid_t pid) {
    if (is_gvisor()) return !proc_file(pid, "cmdline").starts_with("runsc-sandbox");
    return status_field(pid, "Name") == "space-keeper";
  });
  return pids.at(0);
}

std::vector<fs::path> cgroups_of_the_data_folder() {
  struct stat folder{};
  must(check(::stat(launcher_options().data_dir.c_str(), &folder), "stat"));
  std::vector<fs::path> found;
  for (const auto& hierarchy : launcher::find_hierarchies(must(read_file("/proc/mounts")))) {
    const fs::path parent = hierarchy.folder / concat("spaceport-", folder.st_dev, '-', folder.st_ino);
    if (path_exists(parent)) found.push_back(parent);
  }
  return found;
}

std::string fill_memory(char letter) {
  return concat(R"(touch /dev/shm/ballast; python3 -c 'f = open("/dev/shm/ballast", "r+b"); [f.write(b")",
                letter, R"(" * 2**20) for _ in range(96)]')");
}

bool eventually(const std::function<bool()>& holds) {
  for (const Deadline deadline = after(kPatience); Steady::now() < deadline;
       std::this_thread::sleep_for(50ms)) {
    if (holds()) return true;
  }
  return false;
}

}  // namespace space::conformance
