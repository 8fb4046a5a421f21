#include "runtime/firecracker/driver.h"

#include <linux/fs.h>
#include <sys/ioctl.h>

#include "base/limits.h"
#include "base/log.h"
#include "base/tasks.h"
#include "runtime/firecracker/api.h"
#include "runtime/firecracker/guest_memory.h"
#include "runtime/firecracker/working_set.h"
#include "runtime/micro_vm.h"

namespace space::runtime::firecracker {
namespace {

using launcher::JailFile;

// Its API and its snapshots may change with each minor version.
constexpr Version kOldestVersion{1, 16, 1};
constexpr Version kFirstUnknownVersion{1, 17, 0};

// Copying ahead compares all that the guest has written since its restore, and takes a second short freeze.
constexpr uint64_t kLeastChangeToCopyAhead = 32 * kMiB;
constexpr uint64_t kLeastShareToCopyAhead = 16;  // One part in so many.

constexpr int kMostDiskSyncs = 3;
constexpr Duration kQuickDiskSync = 10ms;

// Bytes of a guest's own pages.
struct Turnover {
  uint64_t faulted = 0;
  uint64_t held = 0;
};

using JailFiles = std::map<JailFile, fs::path>;

// Gives the files that the jail needs. The snapshot's working set is asked for on a thread of `reading`.
Result<JailFiles> begin_restore(const MachineSpec& spec, const SnapshotFiles& from, Tasks& reading) {
  TRY(check_snapshot(from, spec.size));
  log::if_failed(reading.spawn([from] { prefetch_working_set(from); }), spec.id);
  TRY(MemoryImage::begin(spec, from.memory()));
  return JailFiles{{JailFile::memory, from.memory()}, {JailFile::devices, from.devices()}};
}

// Firecracker writes the pages that changed to the scratch folder, where its fsync costs nothing, and then
// forgets that they changed. So that file is emptied only once they are in the memory image: until then,
// later captures add to it.
class FirecrackerVm final : public MicroVm {
 public:
  FirecrackerVm(launcher::Launcher& launcher, MachineSpec spec, RateLimits rate_limits)
      : MicroVm(launcher, launcher::Program::firecracker, std::move(spec)), rate_limits_(rate_limits) {}

  Status find() {
    TRY(explained(attach_with_disk()));
    api_.emplace(scratch_folder(), exit_descriptor());
    return {};
  }

  Status boot() {
    for (const Request& request : boot_requests(spec().size, rate_limits_)) TRY(explained(send(request)));
    TRY(note_running());
    return launcher().confine_timer_thread(spec().id);
  }

  Status restore(const SnapshotFiles& from, const std::optional<SharedMemory>& /*shared*/) override {
    Tasks reading;
    TRY(launcher().add_files(spec().id, TRY(begin_restore(spec(), from, reading))));
    return load();
  }

  // Once the jail has the snapshot's files.
  Status load() {
    TRY(explained(send(restore_request())));
    TRY(note_running());
    const json::value configuration = TRY(explained(send(configuration_request())));
    for (const Request& request : limit_requests(configuration, rate_limits_)) TRY(explained(send(request)));
    TRY(write_through_if_unflushed(configuration));
    at_last_capture_ = Turnover();
    return launcher().confine_timer_thread(spec().id);
  }

  std::string vmm_version() const override { return version_; }

  // Without the error that copy_ahead provokes.
  std::string console() const override {
    const std::string all = MicroVm::console();
    std::vector<std::string> lines;
    for (const std::string_view line : split(all, '\n')) {
      if (!(line.contains("Status code: 400") && line.contains("sync_all"))) lines.emplace_back(line);
    }
    return join(lines, "\n");
  }

  Status take_over() {
    TRY(find());
    const json::value reply = TRY(explained(send(state_request())));
    if (const Result<Version> version = Version::find_in(text_at(reply, "/vmm_version")))
      version_ = version->to_string();
    if (text_at(reply, "/state") == "Not started") {
      return fail(Code::not_found, "the VM has ended: its server stopped before it had started");
    }
    const Result<json::value> configuration = explained(send(configuration_request()));
    log::if_failed(
        configuration ? write_through_if_unflushed(*configuration) : Failure(configuration.error()),
        spec().id);
    return launcher().confine_timer_thread(spec().id);
  }

 private:
  Result<json::value> send(const Request& request, Duration patience = kCommandTime) {
    return api_.value().send(request, patience);
  }

  Status set_running(bool running) override {
    TRY(send(running ? resume_request() : pause_request()));
    return {};
  }

  Result<bool> is_running() override { return text_at(TRY(send(state_request())), "/state") == "Running"; }

  // The oldest snapshots have a disk that offers no flush, and Firecracker cannot change that. Their guests
  // take each write for durable once it has completed, so the host's file must make it so.
  Status write_through_if_unflushed(const json::value& configuration) const {
    if (text_at(configuration, "/drives/0/cache_type") == "Writeback") return {};
    const Fd disk = TRY(open_file(spec().disk(), O_RDONLY));
    int flags = 0;
    TRY(check(::ioctl(disk.get(), FS_IOC_GETFLAGS, &flags), "read the disk's flags"));
    flags |= FS_SYNC_FL;
    TRY(check(::ioctl(disk.get(), FS_IOC_SETFLAGS, &flags), "make the disk's writes synchronous"));
    return check(::fsync(disk.get()), "sync the disk");
  }

  // How many pages have changed is known only once they are there.
  uint64_t scratch_bytes_of_capture() const override { return spec().size.memory_mib * kMiB; }

  Status begin_capture(MemoryImage& memory, bool then_resume) override {
    changes_ = TRY(open_scratch_file(kMemoryName));
    if (!std::exchange(has_looked_for_memory_, true)) log::if_failed(look_for_memory(), spec().id);
    if (path_exists(behind_note())) next_kind_ = SnapshotKind::full;
    const bool runs = TRY(is_meant_to_run());
    // Nobody waits for the end of any other freeze.
    const bool runs_on = runs && then_resume;
    // A full snapshot would need room for all of the memory, however little of it differs.
    if (guest_memory_ &&
        (next_kind_ == SnapshotKind::full || (runs_on && TRY(is_worth_copying_ahead(memory)))))
      TRY(copy_ahead(memory, runs));
    return runs_on ? sync_disk_ahead() : write_back_disk();
  }

  // It exists while pages that Firecracker has forgotten may be missing from the memory image.
  fs::path behind_note() const { return spec().folder / "memory-behind"; }

  Status look_for_memory() {
    guest_memory_ =
        TRY(GuestMemory::open(TRY(launcher().open_address_space(spec().id)), spec().size.memory_mib * kMiB));
    return {};
  }

  // Firecracker syncs the disk in each snapshot, by the call that also serves a guest's own flushes. This
  // leaves it little to do. A slow sync gives the guest time to write more, so another follows.
  Status sync_disk_ahead() {
    for (int syncs = 1;; ++syncs) {
      const Deadline quick = after(kQuickDiskSync);
      TRY(sync_disk());
      if (Steady::now() < quick || syncs == kMostDiskSyncs) return {};
    }
  }

  Result<bool> is_worth_copying_ahead(const MemoryImage& memory) {
    const GuestMemory& guest = guest_memory_.value();
    const std::vector<Range> written = TRY(guest.pages(PageUse::written));
    const uint64_t least = std::max(kLeastChangeToCopyAhead, bytes_in(written) / kLeastShareToCopyAhead);
    // Firecracker also copies pages that do not differ from the image: new ones of zeros, and freed ones.
    const Turnover turnover{.faulted = TRY(guest.bytes_faulted()), .held = bytes_in(written)};
    const Turnover before = std::exchange(at_last_capture_, turnover).value_or(turnover);
    const bool has_turned_over = turnover.faulted >= before.faulted + least ||
                                 turnover.held >= before.held + least || turnover.held + least <= before.held;
    if (!has_turned_over && (turnover.held < least || TRY(guest.estimate_changed(written, memory)) < least))
      return false;
    return memory.expect(written).has_value();
  }

  // Firecracker copies only while its guest is frozen. So it is made to forget what has changed, and the
  // pages are read from outside while the guest runs on. Any that changes meanwhile is in the next snapshot.
  Status copy_ahead(MemoryImage& memory, bool runs) {
    TRY(write_file(behind_note(), ""));
    // What a failed capture has left would be laid over newer pages. The note stands for it.
    TRY(check(::ftruncate(changes_.get(), 0), "empty the file of changed pages"));
    next_kind_ = SnapshotKind::diff;
    TRY(sync_disk_ahead());
    const auto forget_changes = [&] {
      // If this forgets nothing, as in the jail of an earlier release, the next step only takes longer.
      std::ignore = send(forget_changes_request(), kSaveTime);
      // Only a snapshot that succeeds marks the devices' queues as changed for the next one.
      return save_frozen(memory);
    };
    TRY(while_frozen({}, forget_changes, runs));
    return guest_memory_.value().offer_all(memory);
  }

  Status save_frozen(MemoryImage& /*memory*/) override {
    // After a failure, what Firecracker still counts as changed is not known.
    const SnapshotKind kind = std::exchange(next_kind_, SnapshotKind::full);
    TRY(send(snapshot_request(kind), kSaveTime));
    next_kind_ = SnapshotKind::diff;
    // The scratch folder now keeps every page, even if this capture fails.
    return kind == SnapshotKind::full ? remove_tree(behind_note()) : Status();
  }

  Status finish_memory(MemoryImage& memory, const SnapshotFiles& into) override {
    const auto pages = TRY(data_ranges(changes_.get(), memory.size()));
    TRY(memory.expect(pages));
    TRY(memory.warm(pages));
    TRY(memory.offer(changes_.get(), 0, pages));
    TRY(memory.save_as(into.memory()));
    TRY(remove_tree(behind_note()));
    TRY(check(::ftruncate(changes_.get(), 0), "empty the file of changed pages"));
    return save_working_set(
        into, guest_memory_ ? guest_memory_->pages(PageUse::read_or_written).value_or(pages) : pages);
  }

  RateLimits rate_limits_;
  std::optional<Api> api_;
  std::string version_;
  Fd changes_;
  SnapshotKind next_kind_ = SnapshotKind::diff;
  bool has_looked_for_memory_ = false;
  std::optional<GuestMemory> guest_memory_;
  std::optional<Turnover> at_last_capture_;  // Empty if it is not known.
};

class FirecrackerRuntime final : public MicroVmRuntime {
 public:
  FirecrackerRuntime(Fingerprint fingerprint, RateLimits rate_limits, launcher::Launcher& launcher)
      : MicroVmRuntime(std::move(fingerprint), launcher), rate_limits_(rate_limits) {}

  Result<std::unique_ptr<Vm>> boot(const MachineSpec& spec, const Kernel& kernel) override {
    TRY(MemoryImage::begin(spec, std::nullopt));
    return as_start(start(spec, {{JailFile::kernel, kernel.image}, {JailFile::initramfs, kernel.initramfs}},
                          &FirecrackerVm::boot));
  }

  Result<std::unique_ptr<Vm>> restore(const MachineSpec& spec, const SnapshotFiles& from) override {
    Tasks reading;
    return as_start(start(spec, TRY(begin_restore(spec, from, reading)), &FirecrackerVm::load));
  }

  Result<std::unique_ptr<Vm>> prepare(const MachineSpec& spec) override { return as_start(launch(spec, {})); }

  Result<std::unique_ptr<Vm>> adopt(const MachineSpec& spec) override {
    auto vm = std::make_unique<FirecrackerVm>(launcher(), spec, rate_limits_);
    TRY(vm->take_over());
    return vm;
  }

 private:
  Result<std::unique_ptr<Vm>> start(const MachineSpec& spec, JailFiles files,
                                    Status (FirecrackerVm::*run)()) {
    std::unique_ptr<FirecrackerVm> vm = TRY(launch(spec, std::move(files)));
    TRY(std::invoke(run, *vm));
    return vm;
  }

  Result<std::unique_ptr<FirecrackerVm>> launch(const MachineSpec& spec, JailFiles files) {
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
