#include "runtime/qemu/driver.h"

#include <thread>

#include "base/limits.h"
#include "base/log.h"
#include "base/tasks.h"
#include "base/undo.h"
#include "runtime/micro_vm.h"
#include "runtime/page_map.h"
#include "runtime/qemu/arguments.h"
#include "runtime/qemu/copy_ahead.h"
#include "runtime/qemu/monitor.h"
#include "runtime/qemu/own_pages.h"

namespace space::runtime::qemu {
namespace {

using launcher::JailFile;

constexpr Version kOldestVersion{8, 2, 0};
// Earlier ones can lose track of what an emulated processor writes during a migration.
constexpr Version kOldestToCopyAhead{9, 0, 0};
constexpr const char* kMonitorName = "monitor";
constexpr const char* kDevicesWithPagesName = "devices-with-pages";
constexpr Duration kWriteBackPeriod = 100ms;

struct RunState {
  std::string status;
};
BOOST_DESCRIBE_STRUCT(RunState, (), (status))

// An emulated guest reads the host's own counter.
uint64_t measure_tsc_khz() {
  // Of several tries, the one that nothing interrupted.
  const auto sample = [] {
    std::pair<uint64_t, Deadline> best;
    uint64_t narrowest = UINT64_MAX;
    for (int tries = 0; tries < 16; ++tries) {
      const uint64_t before = __builtin_ia32_rdtsc();
      const Deadline time = Steady::now();
      if (const uint64_t width = __builtin_ia32_rdtsc() - before; width < narrowest) {
        narrowest = width;
        best = {before + (width / 2), time};
      }
    }
    return best;
  };
  const auto [first_ticks, first_time] = sample();
  std::this_thread::sleep_for(50ms);
  const auto [last_ticks, last_time] = sample();
  const std::chrono::duration<double, std::milli> elapsed = last_time - first_time;
  return static_cast<uint64_t>(static_cast<double>(last_ticks - first_ticks) / elapsed.count());
}

// QEMU's own migration would write all of a restored VM's memory. So QEMU saves only the devices, and the
// pages that the guest has written are read from its process. Where those are many, that would freeze it for
// long, and they are copied ahead instead.
class QemuVm final : public MicroVm {
 public:
  QemuVm(launcher::Launcher& launcher, MachineSpec spec, Isolation isolation)
      : MicroVm(launcher, launcher::Program::qemu, std::move(spec)), isolation_(isolation) {}

  std::string vmm_version() const override { return monitor_.version().to_string(); }
  Status connect() { return explained(open_monitor()); }
  Status await_loading() { return explained(wait_out_migration(after(kCommandTime))); }

  Status restore(const SnapshotFiles& from, const std::optional<SharedMemory>& shared) override {
    TRY(check_snapshot(from, spec().size));
    TRY(MemoryImage::begin(spec(), from.memory()));
    if (!shared) return explained(load(from.memory(), from.devices()));
    const fs::path devices = spec().folder / kDevicesWithPagesName;
    // Emptied, since the jail's mount keeps it from being freed.
    const Undo discard([&] { log::if_failed(write_file(devices, ""), spec().id); });
    TRY(write_devices_with_pages(from, shared->own_pages, devices));
    return explained(load(shared->file, devices));
  }

 private:
  // "cont" also repeats the writes that found no room.
  Status set_running(bool running) override { return command(running ? "cont" : "stop"); }
  bool may_have_stalled() override { return monitor_.may_have_disk_error(); }

  Status command(std::string_view name, json::object arguments = {}) {
    TRY(monitor_.execute(name, std::move(arguments), after(kCommandTime)));
    return {};
  }

  Result<std::string> run_state() {
    return TRY(from_json<RunState>(TRY(monitor_.execute("query-status", {}, after(kCommandTime))))).status;
  }

  Status open_monitor() {
    TRY(attach_with_disk());
    const Fd folder = TRY(open_file(spec().folder, O_PATH | O_DIRECTORY));
    monitor_ = TRY(Monitor::open(TRY(connect_at(folder.get(), kMonitorName)), after(kCommandTime)));
    return {};
  }

  // Does what restore_arguments has more than spare_arguments.
  Status load(const fs::path& memory, const fs::path& devices) {
    TRY(launcher().add_files(spec().id, {{JailFile::memory, memory}, {JailFile::devices, devices}}));
    TRY(command("object-add", {{"qom-type", "memory-backend-file"},
                               {"id", "memory"},
                               {"share", false},
                               {"readonly", true},
                               {"rom", "off"},
                               {"size", spec().size.memory_mib * kMiB},
                               {"mem-path", launcher::jail_path(JailFile::memory)}}));
    TRY(command("qom-set",
                {{"path", "/machine"}, {"property", "memory-backend"}, {"value", "/objects/memory"}}));
    TRY(command("x-exit-preconfig"));
    TRY(command("migrate-incoming", {{"uri", concat("file:", launcher::jail_path(JailFile::devices))}}));
    TRY(wait_out_migration(after(kCommandTime)));
    return resume();
  }

  // Until it is over, QEMU may start the guest by itself.
  Status wait_out_migration(Deadline deadline) {
    for (std::string state; (state = TRY(run_state())) == "inmigrate" || state == "finish-migrate";) {
      // The event may have come just before that reply.
      const Status woken = monitor_.wait_for_event(after(20ms));
      if (!woken && woken.error().code != Code::timed_out) return woken;
      if (Steady::now() > deadline)
        return fail(Code::timed_out, "QEMU did not load or copy a snapshot in time");
    }
    return {};
  }

  Result<uint64_t> find_memory() {
    const auto text = TRY(from_json<std::string>(TRY(
        monitor_.execute("human-monitor-command", {{"command-line", "gpa2hva 0"}}, after(kCommandTime)))));
    const auto base = parse_integer<uint64_t>(trim(std::string_view(text).substr(text.rfind('x') + 1)), 16);
    if (!base || *base == 0)
      return fail(Code::internal, "QEMU does not say where its memory is: ", printable(text));
    return *base;
  }

  Result<bool> is_running() override { return TRY(run_state()) == "running"; }

  Result<std::vector<Range>> written_pages(const MemoryImage& memory) const {
    return used_pages(address_space_.pagemap.get(), base_, {0, memory.size()}, PageUse::written);
  }

  Status before_freeze(MemoryImage& memory) override {
    if (!address_space_.bytes) {
      base_ = TRY(find_memory());
      address_space_ = TRY(launcher().open_address_space(spec().id));
      address_space_.maps.reset();
    }
    const auto pages = TRY(written_pages(memory));
    TRY(memory.expect(pages));
    copied_ahead_ = false;
    const bool can_copy_ahead = isolation_ == Isolation::hardware || monitor_.version() >= kOldestToCopyAhead;
    if (!can_copy_ahead || !is_worth_copying_ahead(pages, memory.size()) || !TRY(is_running()))
      return memory.warm(pages);
    // The guest runs on, and dirties its disk anew.
    const Periodic writing_back(kWriteBackPeriod, [this] { (void)write_back_disk(); });
    TRY(memory.warm_all());
    const Status copied = copy_ahead(monitor_, memory);
    log::if_failed(copied, "copy the memory of ", spec().id, " ahead");
    copied_ahead_ = copied.has_value();
    return wait_out_migration(after(kCommandTime));
  }

  Status save_frozen(MemoryImage& memory) override {
    // With `live`, QEMU would give up its disk.
    TRY(command("xen-save-devices-state",
                {{"filename", concat(launcher::kScratchFolder, '/', kDevicesName)}, {"live", false}}));
    if (copied_ahead_) return {};
    const auto pages = TRY(written_pages(memory));
    return memory.offer(address_space_.bytes.get(), base_, pages);
  }

  Status finish_memory(MemoryImage& memory, const SnapshotFiles& into) override {
    return memory.save_as(into.memory());
  }

  Monitor monitor_;
  launcher::AddressSpace address_space_;
  uint64_t base_ = 0;
  Isolation isolation_;
  bool copied_ahead_ = false;
};

class QemuRuntime final : public MicroVmRuntime {
 public:
  QemuRuntime(Isolation isolation, Fingerprint fingerprint, RateLimits rate_limits,
              launcher::Launcher& launcher)
      : MicroVmRuntime(std::move(fingerprint), launcher),
        isolation_(isolation),
        rate_limits_(rate_limits),
        tsc_khz_(isolation == Isolation::emulated ? measure_tsc_khz() : 0) {}

  Result<std::unique_ptr<Vm>> boot(const MachineSpec& spec, const Kernel& kernel) override {
    TRY(MemoryImage::begin(spec, std::nullopt));
    return as_start(start(spec, boot_arguments({isolation_, spec.size, rate_limits_}, tsc_khz_),
                          {{JailFile::kernel, kernel.image}, {JailFile::initramfs, kernel.initramfs}}));
  }

  Result<std::unique_ptr<Vm>> restore(const MachineSpec& spec, const SnapshotFiles& from) override {
    TRY(check_snapshot(from, spec.size));
    TRY(MemoryImage::begin(spec, from.memory()));
    return as_start(start(spec, restore_arguments({isolation_, spec.size, rate_limits_}),
                          {{JailFile::memory, from.memory()}, {JailFile::devices, from.devices()}}));
  }

  Result<std::unique_ptr<Vm>> adopt(const MachineSpec& spec) override {
    std::unique_ptr<QemuVm> vm = TRY(connect(spec));
    TRY(vm->await_loading());
    return vm;
  }

  Result<std::unique_ptr<Vm>> prepare(const MachineSpec& spec) override {
    TRY(launch(spec, spare_arguments({isolation_, spec.size, rate_limits_}), {}));
    return as_start(connect(spec));
  }

  std::optional<SharedMemory> find_shared_memory(const fs::path& from, const fs::path& relative) override {
    return compare_memory(SnapshotFiles{from}.memory(), SnapshotFiles{relative}.memory())
        .value_or(std::nullopt);
  }

 private:
  Result<std::unique_ptr<QemuVm>> connect(const MachineSpec& spec) {
    auto vm = std::make_unique<QemuVm>(launcher(), spec, isolation_);
    TRY(vm->connect());
    return vm;
  }

  Status launch(const MachineSpec& spec, std::vector<std::string> arguments,
                std::map<JailFile, fs::path> files) {
    files.emplace(JailFile::disk, spec.disk());
    const launcher::Jail jail{.program = launcher::Program::qemu,
                              .arguments = std::move(arguments),
                              .with_kvm = isolation_ == Isolation::hardware,
                              .resources = resources_for(spec.size, 0)};
    // It listens before QEMU starts, so there is nothing to wait for.
    const Fd monitor = TRY(listen_at(spec.folder / kMonitorName));
    return launcher().start_vmm(spec.id, jail, files, {monitor.get()});
  }

  Result<std::unique_ptr<Vm>> start(const MachineSpec& spec, std::vector<std::string> arguments,
                                    std::map<JailFile, fs::path> files) {
    TRY(launch(spec, std::move(arguments), std::move(files)));
    std::unique_ptr<Vm> vm = TRY(adopt(spec));
    // QEMU stays paused if it could not start by itself, and this gives the reason.
    TRY(vm->resume());
    return vm;
  }

  Isolation isolation_;
  RateLimits rate_limits_;
  uint64_t tsc_khz_;
};

}  // namespace

Result<Version> check_program(const fs::path& program) {
  if (program.empty()) {
    return fail(Code::failed_precondition, "QEMU is not installed: install the package qemu-system-x86");
  }
  const Version version = TRY(Version::of_program(program));
  if (version < kOldestVersion) {
    return fail(Code::failed_precondition, program, " is version ", version.to_string(), ", and ",
                kOldestVersion.to_string(),
                " or later is needed: on Debian 12, install it from bookworm-backports");
  }
  return version;
}

Result<std::unique_ptr<Runtime>> make_runtime(Isolation isolation, const RuntimeOptions& options,
                                              launcher::Launcher& launcher) {
  const Version version = TRY(check_program(options.programs.qemu));
  Fingerprint fingerprint =
      TRY(make_fingerprint(isolation == Isolation::hardware ? "qemu-kvm" : "emulated", version.to_string()));
  return std::make_unique<QemuRuntime>(isolation, std::move(fingerprint), options.rate_limits, launcher);
}

}  // namespace space::runtime::qemu
