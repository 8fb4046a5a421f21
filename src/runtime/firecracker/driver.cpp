#include "runtime/firecracker/driver.h"

#include <linux/fs.h>
#include <poll.h>
#include <sys/ioctl.h>

#include "base/limits.h"
#include "base/log.h"
#include "http/client.h"
#include "runtime/firecracker/requests.h"
#include "runtime/micro_vm.h"

namespace space::runtime::firecracker {
namespace {

using launcher::JailFile;

// Its API and its snapshots may change with each minor version.
constexpr Version kOldestVersion{1, 16, 1};
constexpr Version kFirstUnknownVersion{1, 17, 0};
constexpr size_t kReplyBytes = 64 * kKiB;

struct Drive {
  std::string cache_type;
};
BOOST_DESCRIBE_STRUCT(Drive, (), (cache_type))

struct Reply {
  std::string state;
  std::string fault_message;
  std::string vmm_version;
  std::vector<Drive> drives;
};
BOOST_DESCRIBE_STRUCT(Reply, (), (state, fault_message, vmm_version, drives))

// Client::call is patient anew with each piece of a body, which a hostile VMM could send for weeks.
Result<http::Response> call_by(Deadline deadline, Socket& socket, const http::Outgoing& call) {
  http::Client client(socket);
  http::Response response = TRY(client.open(call));
  std::array<char, 4096> buffer;
  while (const size_t size = TRY(client.read_some(buffer, deadline))) {
    response.body.append(buffer.data(), size);
    if (response.body.size() > kReplyBytes) return fail(Code::internal, "its reply is too long");
  }
  return response;
}

// Firecracker writes the pages that changed to the scratch folder, where its fsync costs nothing, and then
// forgets that they changed. So that file is emptied only once they are in the memory image: until then,
// later captures add to it.
class FirecrackerVm final : public MicroVm {
 public:
  FirecrackerVm(launcher::Launcher& launcher, MachineSpec spec, RateLimits rate_limits)
      : MicroVm(launcher, launcher::Program::firecracker, std::move(spec)), rate_limits_(rate_limits) {}

  Status find() { return explained(attach_with_disk()); }

  Status restore(const SnapshotFiles& from, const std::optional<SharedMemory>& /*shared*/) override {
    TRY(check_snapshot(from, spec().size));
    TRY(MemoryImage::begin(spec(), from.memory()));
    TRY(launcher().add_files(spec().id,
                             {{JailFile::memory, from.memory()}, {JailFile::devices, from.devices()}}));
    return start(restore_requests(rate_limits_));
  }

  Status start(const std::vector<Request>& requests) {
    for (const Request& request : requests) TRY(explained(send(request)));
    TRY(note_running());
    TRY(write_through_if_unflushed());
    return launcher().confine_timer_thread(spec().id);
  }

  std::string vmm_version() const override { return version_; }

  Status take_over() {
    TRY(explained(attach_with_disk()));
    const Reply reply = TRY(explained(send(state_request())));
    if (const Result<Version> version = Version::find_in(reply.vmm_version)) version_ = version->to_string();
    if (reply.state == "Not started") {
      return fail(Code::not_found, "the VM has ended: its server stopped before it had started");
    }
    log::if_failed(write_through_if_unflushed(), spec().id);
    return launcher().confine_timer_thread(spec().id);
  }

 private:
  Status set_running(bool running) override {
    TRY(send(running ? resume_request() : pause_request()));
    return {};
  }

  // The oldest snapshots have a disk that offers no flush, and Firecracker cannot change that. Their guests
  // take each write for durable once it has completed, so the host's file must make it so.
  Status write_through_if_unflushed() const {
    const std::vector<Drive> drives = TRY(explained(send(configuration_request()))).drives;
    if (!drives.empty() && drives.front().cache_type == "Writeback") return {};
    const Fd disk = TRY(open_file(spec().disk(), O_RDONLY));
    int flags = 0;
    TRY(check(::ioctl(disk.get(), FS_IOC_GETFLAGS, &flags), "read the disk's flags"));
    flags |= FS_SYNC_FL;
    TRY(check(::ioctl(disk.get(), FS_IOC_SETFLAGS, &flags), "make the disk's writes synchronous"));
    return check(::fsync(disk.get()), "sync the disk");
  }

  Result<Socket> connect(Deadline deadline) const {
    while (true) {
      Result<Socket> socket = connect_at(scratch_folder(), std::string(kSocketName));
      if (socket || socket.error().code != Code::not_found) return socket;
      // Firecracker cannot inherit its socket, and gives no sign once it has made it.
      if (wait_for(exit_descriptor(), POLLIN, after(1ms))) return socket;
      if (Steady::now() > deadline) return fail(Code::timed_out, "Firecracker did not open its API in time");
    }
  }

  // On a new connection, so that a late reply is never taken for the next one.
  Result<Reply> send(const Request& request, Duration patience = kCommandTime) const {
    const Deadline deadline = after(patience);
    Socket socket = TRY(connect(deadline));
    http::Outgoing call{.method = request.method, .target = request.path, .patience = patience};
    if (request.body) {
      call.headers.set("Content-Type", "application/json");
      call.body = json::serialize(*request.body);
    }
    const std::string what = concat(request.method, ' ', request.path);
    const http::Response response = TRY(context(call_by(deadline, socket, call), "Firecracker's ", what));
    Reply reply = decode_json<Reply>(response.body).value_or(Reply());
    if (response.status / 100 == 2) return reply;
    return fail(Code::internal, "Firecracker refused ", what, ": ", printable(reply.fault_message));
  }

  Result<bool> is_running() override { return TRY(send(state_request())).state == "Running"; }

  // How many pages have changed is known only once they are there.
  uint64_t scratch_bytes_of_capture() const override { return spec().size.memory_mib * kMiB; }

  Status before_freeze(MemoryImage& /*memory*/) override {
    changes_ = TRY(open_scratch_file(kMemoryName));
    return {};
  }

  Status save_frozen(MemoryImage& /*memory*/) override {
    // After a failure, what Firecracker still counts as changed is not known.
    TRY(send(snapshot_request(std::exchange(next_kind_, SnapshotKind::full)), kSaveTime));
    next_kind_ = SnapshotKind::diff;
    return {};
  }

  Status finish_memory(MemoryImage& memory, const fs::path& into) override {
    const auto pages = TRY(data_ranges(changes_.get(), memory.size()));
    TRY(memory.expect(pages));
    TRY(memory.warm(pages));
    TRY(memory.offer(changes_.get(), 0, pages));
    TRY(memory.save_as(into));
    return check(::ftruncate(changes_.get(), 0), "empty the file of changed pages");
  }

  RateLimits rate_limits_;
  std::string version_;
  Fd changes_;
  SnapshotKind next_kind_ = SnapshotKind::diff;
};

class FirecrackerRuntime final : public MicroVmRuntime {
 public:
  FirecrackerRuntime(Fingerprint fingerprint, RateLimits rate_limits, launcher::Launcher& launcher)
      : MicroVmRuntime(std::move(fingerprint), launcher), rate_limits_(rate_limits) {}

  Result<std::unique_ptr<Vm>> boot(const MachineSpec& spec, const Kernel& kernel) override {
    TRY(MemoryImage::begin(spec, std::nullopt));
    return as_start(start(spec, boot_requests(spec.size, rate_limits_),
                          {{JailFile::kernel, kernel.image}, {JailFile::initramfs, kernel.initramfs}}));
  }

  Result<std::unique_ptr<Vm>> restore(const MachineSpec& spec, const SnapshotFiles& from) override {
    TRY(check_snapshot(from, spec.size));
    TRY(MemoryImage::begin(spec, from.memory()));
    return as_start(start(spec, restore_requests(rate_limits_),
                          {{JailFile::memory, from.memory()}, {JailFile::devices, from.devices()}}));
  }

  Result<std::unique_ptr<Vm>> prepare(const MachineSpec& spec) override { return as_start(launch(spec, {})); }

  Result<std::unique_ptr<Vm>> adopt(const MachineSpec& spec) override {
    auto vm = std::make_unique<FirecrackerVm>(launcher(), spec, rate_limits_);
    TRY(vm->take_over());
    return vm;
  }

 private:
  Result<std::unique_ptr<Vm>> start(const MachineSpec& spec, const std::vector<Request>& requests,
                                    std::map<JailFile, fs::path> files) {
    std::unique_ptr<FirecrackerVm> vm = TRY(launch(spec, std::move(files)));
    TRY(vm->start(requests));
    return vm;
  }

  Result<std::unique_ptr<FirecrackerVm>> launch(const MachineSpec& spec, std::map<JailFile, fs::path> files) {
    files.emplace(JailFile::disk, spec.disk());
    const launcher::Jail jail{
        .program = launcher::Program::firecracker,
        .arguments = {"--api-sock", concat(launcher::kScratchFolder, '/', kSocketName), "--level", "Warning"},
        .with_kvm = true,
        .resources = resources_for(spec.size, spec.size.memory_mib * kMiB)};
    TRY(launcher().start_vmm(spec.id, jail, files, {}));
    auto vm = std::make_unique<FirecrackerVm>(launcher(), spec, rate_limits_);
    TRY(vm->find());
    return vm;
  }

  RateLimits rate_limits_;
};

}  // namespace

Result<Version> check_program(const fs::path& program) {
  if (program.empty()) {
    return fail(Code::failed_precondition, "Firecracker is not installed: put version ",
                kOldestVersion.to_string(), " on PATH, or name it in the setting `firecracker`");
  }
  const Version version = TRY(Version::of_program(program));
  if (version < kOldestVersion || version >= kFirstUnknownVersion) {
    return fail(Code::failed_precondition, program, " is version ", version.to_string(), ": use ",
                kOldestVersion.to_string(), " or a later patch release of it");
  }
  return version;
}

Result<std::unique_ptr<Runtime>> make_runtime(const RuntimeOptions& options, launcher::Launcher& launcher) {
  const Version version = TRY(check_program(options.programs.firecracker));
  Fingerprint fingerprint = TRY(make_fingerprint("firecracker", version.to_string()));
  return std::make_unique<FirecrackerRuntime>(std::move(fingerprint), options.rate_limits, launcher);
}

}  // namespace space::runtime::firecracker
