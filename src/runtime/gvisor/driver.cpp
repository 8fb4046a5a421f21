#include "runtime/gvisor/driver.h"

#include <thread>

#include "base/json.h"
#include "base/limits.h"
#include "base/packet.h"
#include "base/tasks.h"
#include "runtime/gvisor/files.h"
#include "runtime/gvisor/memory.h"
#include "runtime/gvisor/versions.h"
#include "runtime/jailed_runtime.h"
#include "runtime/jailed_vm.h"
#include "shim/messages.h"

namespace space::runtime::gvisor {
namespace {

using shim::Deed;

constexpr const char* kShimSocket = "shim.sock";
constexpr const char* kAgentSocket = "agent.sock";
// One system call can take this much memory before the shim has the guest kill its caller.
constexpr uint64_t kOvershootBytes = 2 * kGiB;

// gVisor's two files are sparse, and grow by the gigabyte.
uint64_t largest_file(Size size) {
  return (4 * kMiB * std::max(size.memory_mib, size.disk_mib)) + (8 * kGiB);
}

// The shim keeps the guest to its size. These are for when that fails, and for a restore, which holds memory
// twice.
launcher::JailLimits jail_resources(Size size) {
  const uint64_t memory = size.memory_mib * kMiB;
  return {.cpus = size.vcpus + 1,
          .memory_bytes = (2 * memory) + shim::kernel_allowance(memory) + kOvershootBytes,
          .scratch_bytes = memory + shim::kernel_allowance(memory) + kOvershootBytes,
          // The guest may have two processes for each MiB, and each is several of the host's tasks.
          .tasks = (8 * size.memory_mib) + 256,
          .open_files = 16384,
          .file_bytes = largest_file(size)};
}

Result<Socket> connect_in(const fs::path& folder, const char* name, int type) {
  return connect_at(TRY(open_file(folder, O_PATH | O_DIRECTORY)).get(), name, type);
}

class GvisorVm final : public JailedVm {
 public:
  GvisorVm(launcher::Launcher& launcher, MachineSpec spec, const ImageConverters& converters)
      : JailedVm(launcher, launcher::Program::gvisor, std::move(spec)), converters_(converters) {}

  Status connect() { return explained(attach()); }

  Status boot(const Kernel& kernel) {
    TRY(MemoryImage::begin(spec(), std::nullopt));
    TRY(share_file(kernel.agent_image, own().agent()));
    TRY(write_file(own().version(), kPinnedVersion));
    std::vector files{own().root(), own().agent()};
    if (path_exists(own().written())) files.push_back(own().written());
    return start(Deed::boot, files);
  }

  Status restore(const SnapshotFiles& from, const std::optional<SharedMemory>& /*shared*/) override {
    const GuestFiles saved{from.folder};
    TRY(MemoryImage::begin(spec(), saved.memory()));
    TRY(share_file(saved.agent(), own().agent()));
    TRY(write_file(own().version(), TRY(read_file(saved.version()))));
    return start(Deed::restore, {own().root(), own().agent(), own().written(), saved.state(),
                                 saved.memory_map(), saved.memory()});
  }

  Status keep_writes() override { return tell(Deed::keep_writes); }
  bool has_written_unseen() override { return !tell(Deed::check_unwritten); }
  Status save_disk() override { return tell(Deed::save_files); }

  Status export_disk(const fs::path& image) override {
    const Fd changes = TRY(open_file(spec().folder, O_RDWR | O_TMPFILE));
    std::pair<Fd, Fd> pipe = TRY(make_pipe());
    Result<Descriptors> exported;
    Tasks exporting;
    TRY(exporting.spawn([&] {
      exported = ask({Deed::export_files}, {pipe.second.get()});
      pipe.second.reset();
    }));
    const Status copied = take_archive(std::move(pipe.first), changes, spec());
    exporting.wait();
    TRY(copied);
    TRY(explained(std::move(exported)));
    return converters_.to_image(own().root(), changes, image);
  }

  void let_go() override {}
  std::string vmm_version() const override { return read_file(own().version()).value_or(""); }

  // A shim that is still starting its guest answers once it has.
  Result<bool> is_running() override {
    const Status running = tell(Deed::check_running);
    if (!running && running.error().code != Code::conflict) return Failure(running.error());
    return running.has_value();
  }

 private:
  GuestFiles own() const { return {spec().folder}; }

  Result<Descriptors> ask(const shim::Bidding& bidding, const std::vector<int>& files = {}) const {
    const Deadline deadline = after(kSaveTime);
    const Socket shim = TRY(connect_in(spec().folder, kShimSocket, SOCK_SEQPACKET));
    TRY(send_packet(shim.descriptor(), encode_json(bidding), files, deadline));
    return receive_reply(shim.descriptor(), deadline);
  }

  Status tell(Deed deed) const {
    TRY(explained(ask({deed})));
    return {};
  }

  Status start(Deed deed, const std::vector<fs::path>& paths) {
    Descriptors files;
    std::vector<int> numbers;
    for (const fs::path& path : paths)
      numbers.push_back(files.emplace_back(TRY(launcher::open_for_others(path))).get());
    const shim::Shape shape{.version = TRY(read_file(own().version())),
                            .vcpus = spec().size.vcpus,
                            .memory_bytes = spec().size.memory_mib * kMiB,
                            .disk_bytes = spec().size.disk_mib * kMiB};
    TRY(explained(ask({deed, shape}, numbers)));
    return note_running();
  }

  Status set_running(bool running) override { return tell(running ? Deed::resume : Deed::pause); }

  uint64_t bytes_of_capture() const override { return spec().size.memory_mib * kMiB; }

  Status save(const SnapshotFiles& into, bool then_resume) override {
    TRY(tell(Deed::write_back));
    Descriptors got;
    const auto save_still = [&]() -> Status {
      got = TRY(ask({Deed::capture}));
      return got.size() == 5 ? Status() : fail(Code::internal, "the shim's capture is incomplete");
    };
    TRY(while_frozen({}, save_still, then_resume));
    const uint64_t most = jail_resources(spec().size).scratch_bytes;
    if (TRY(file_size(got[1].get())) + TRY(file_size(got[2].get())) > most)
      return fail(Code::too_large, "gVisor's state is larger than its memory");
    const std::vector<Range> spans = TRY(read_spans(got[4], largest_file(spec().size), most));
    MemoryImage memory = TRY(open_memory_image(((spans.back().end() / kGiB) + 1) * kGiB));
    TRY(lay_out_pages(got[3], spans, memory));
    const GuestFiles saved{into.folder};
    TRY(clone_shims_file(got[0], saved.written()));
    TRY(clone_shims_file(got[1], saved.state()));
    TRY(clone_shims_file(got[2], saved.memory_map()));
    for (const fs::path& file : {own().root(), own().agent(), own().version()})
      TRY(share_file(file, saved.folder / file.filename()));
    return memory.save_as(saved.memory());
  }

  const ImageConverters& converters_;
};

class GvisorRuntime final : public JailedRuntime {
 public:
  GvisorRuntime(Fingerprint fingerprint, ImageConverters converters, launcher::Launcher& launcher)
      : JailedRuntime(std::move(fingerprint), launcher), converters_(std::move(converters)) {}

  Result<std::unique_ptr<Vm>> boot(const MachineSpec& spec, const Kernel& kernel) override {
    return start(spec, [&](GvisorVm& vm) { return vm.boot(kernel); });
  }
  Result<std::unique_ptr<Vm>> restore(const MachineSpec& spec, const SnapshotFiles& from) override {
    return start(spec, [&](GvisorVm& vm) { return vm.restore(from, std::nullopt); });
  }
  Result<std::unique_ptr<Vm>> prepare(const MachineSpec& spec) override {
    return start(spec, [](GvisorVm& /*vm*/) { return Status(); });
  }
  Result<std::unique_ptr<Vm>> adopt(const MachineSpec& spec) override {
    std::unique_ptr<GvisorVm> vm = TRY(find(spec));
    TRY(vm->is_running());
    return vm;
  }

  Status make_disk(const fs::path& folder, const std::optional<fs::path>& image,
                   uint64_t /*bytes*/) override {
    return image ? converters_.to_root(*image, GuestFiles{folder}.root()) : Status();
  }
  Status copy_disk(const fs::path& from, const fs::path& into) override {
    return copy_guests_disk({from}, {into});
  }
  Status copy_snapshot(const fs::path& from, const fs::path& into) override {
    for (const std::string& file : TRY(list_folder(from))) TRY(share_file(from / file, into / file));
    return {};
  }
  bool has_disk(const fs::path& folder) const override { return path_exists(GuestFiles{folder}.root()); }
  std::optional<LostWrites> lost_writes(const fs::path& folder) const override {
    return unsaved_writes({folder});
  }
  Status sync_disk(const fs::path& folder) override {
    const GuestFiles files{folder};
    TRY(sync_path(files.root()));
    return path_exists(files.written()) ? sync_path(files.written()) : Status();
  }

  Result<Socket> connect_agent(const std::string& id, Deadline deadline) override {
    std::unique_lock lock(mutex_);
    const auto known = folders_.find(id);
    const fs::path folder = known == folders_.end() ? fs::path() : known->second;
    lock.unlock();
    while (true) {
      Result<Socket> socket = connect_in(folder, kAgentSocket, SOCK_STREAM);
      if (!socket && socket.error().code == Code::not_found)
        return fail(Code::unavailable, "the VM has ended");
      if (socket || Steady::now() > deadline) return socket;
      // A paused guest's queue of callers is full.
      std::this_thread::sleep_for(50ms);
    }
  }

  Status destroy(const std::string& id) override {
    TRY(JailedRuntime::destroy(id));
    const std::scoped_lock lock(mutex_);
    folders_.erase(id);
    return {};
  }

 private:
  Result<std::unique_ptr<GvisorVm>> find(const MachineSpec& spec) {
    auto vm = std::make_unique<GvisorVm>(launcher(), spec, converters_);
    TRY(vm->connect());
    const std::scoped_lock lock(mutex_);
    folders_[spec.id] = spec.folder;
    return vm;
  }

  Result<std::unique_ptr<Vm>> start(const MachineSpec& spec, const std::function<Status(GvisorVm&)>& begin) {
    return as_start([&]() -> Result<std::unique_ptr<Vm>> {
      const fs::path work = GuestFiles{spec.folder}.work();
      TRY(make_folder(work));
      {
        const Fd control = TRY(listen_at(spec.folder / kShimSocket, SOCK_SEQPACKET));
        const Fd agent = TRY(listen_at(spec.folder / kAgentSocket));
        TRY(launcher().start_vmm(
            spec.id, {.program = launcher::Program::gvisor, .resources = jail_resources(spec.size)},
            {{launcher::JailFile::work, work}}, {control.get(), agent.get()}));
      }
      std::unique_ptr<GvisorVm> vm = TRY(find(spec));
      TRY(begin(*vm));
      return vm;
    }());
  }

  const ImageConverters converters_;
  std::mutex mutex_;
  std::map<std::string, fs::path> folders_;
};

}  // namespace

Result<std::unique_ptr<Runtime>> make_runtime(const RuntimeOptions& options, launcher::Launcher& launcher) {
  return std::make_unique<GvisorRuntime>(TRY(fingerprint_of(options.programs.gvisor)), options.converters,
                                         launcher);
}

}  // namespace space::runtime::gvisor
