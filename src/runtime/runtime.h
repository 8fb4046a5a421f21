// One interface over whatever isolates a sandbox. A snapshot is a folder of the runtime's own files, and how
// the agent is reached is its business too, so that nothing above has to know either.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "launcher/launcher.h"
#include "runtime/ending.h"
#include "runtime/room.h"

namespace space::runtime {

struct Size {
  uint32_t vcpus = 1;
  uint32_t memory_mib = 512;
  uint32_t disk_mib = 4096;
};

// A VM's snapshot is three files in one folder of the pool, and any hints of its driver's. It needs no other
// snapshot, though it shares blocks with them, and it never changes once made. A template's image is such a
// folder with a disk alone.
struct SnapshotFiles {
  fs::path folder;

  fs::path memory() const { return folder / "memory"; }
  fs::path devices() const { return folder / "devices"; }
  fs::path disk() const { return folder / "disk"; }
};

// Another snapshot's memory, which other VMs map, and which equals this snapshot's but for a few pages.
struct SharedMemory {
  fs::path file;
  std::vector<uint64_t> own_pages;  // Their offsets, rising.
};

// What one VM is given. The caller makes `folder` in the pool with the disk in it, and removes it after the
// VM is destroyed. The driver may keep files of its own there.
struct MachineSpec {
  std::string id;
  Size size;
  fs::path folder;
  Room* room = &Room::unlimited();

  fs::path disk() const { return SnapshotFiles{folder}.disk(); }
};

struct Kernel {
  fs::path image;  // An ELF file with a PVH entry point.
  fs::path initramfs;
  fs::path agent_image;  // For gVisor, which needs neither: EROFS, with the program `agent`.
};

enum class AfterCapture : uint8_t { run, stay_paused };

// Dropping a Vm leaves it running, for a later server to adopt; Runtime::destroy ends it. Each call has a
// deadline of its own. The const ones are safe from any thread, the others from one at a time.
class Vm {
 public:
  virtual ~Vm() = default;

  // Once, for a VM from Runtime::prepare, whose disk now has the snapshot's contents. Leaves it running.
  // `shared` is from Runtime::find_shared_memory.
  virtual Status restore(const SnapshotFiles& from, const std::optional<SharedMemory>& shared) = 0;

  // Each succeeds if the VM is already so. While its Room holds guests, one that is resumed stands still.
  virtual Status pause() = 0;
  virtual Status resume() = 0;

  // These three are safe from any thread. The first says whether the guest runs though it should be held, or
  // the reverse; the second mends that, and gives true if it let the guest run.
  virtual bool is_unsettled() = 0;
  virtual Result<bool> settle() = 0;
  // For one that has been killed: closes its disk, so that deleting it frees its room.
  virtual void let_go() = 0;

  // Saves memory, devices and disk, all of one instant, into an empty folder. Unchanged blocks are shared
  // with this VM's previous capture, or with the snapshot it came from, even if that has been deleted.
  // After a failure the VM runs or is paused as before, and a later capture is whole.
  virtual Status capture(const SnapshotFiles& into, AfterCapture then) = 0;

  // How long the last capture kept the guest frozen.
  virtual Duration last_freeze() const = 0;
  // For a runtime whose work mark can miss brief work: whether files may have changed since the last capture.
  virtual bool has_written_unseen() { return false; }

  // After the guest has flushed, for a runtime whose disk that does not reach. Safe from any thread.
  virtual Status keep_writes() { return {}; }
  // For a paused one: brings the disk in its folder up to date.
  virtual Status save_disk() { return {}; }
  // For a paused one: makes a template's image of its disk.
  virtual Status export_disk(const fs::path& image) = 0;

  // That of an adopted VM may be older than its runtime's. Empty if it was not asked.
  virtual std::string vmm_version() const { return {}; }

  // Readable once the VMM has ended.
  virtual int exit_descriptor() const = 0;
  // Why it ended, as a sentence.
  virtual std::string exit_cause() const = 0;
  // The end of what the guest's console and the VMM have printed.
  virtual std::string console() const = 0;
};

// The strongest first.
enum class Isolation : uint8_t { hardware, user_kernel, emulated };
BOOST_DESCRIBE_ENUM(Isolation, hardware, user_kernel, emulated)

struct LostWrites {
  std::string cause;
  std::optional<Timestamp> since;  // Empty if the disk is known to be whole only as of its latest snapshot.
};

// What saved memory depends on. Compare two with check_restorable: they need not be equal.
struct Fingerprint {
  std::string runtime;
  std::string vmm_version;
  std::string cpu;        // "vendor-family-model-hash of the flags"; empty under emulation.
  std::string cpu_flags;  // As /proc/cpuinfo lists them. The oldest snapshots have only the hash.
  std::string host_kernel;
  std::vector<std::string> kept_versions;  // The other versions of gVisor that the host has.

  bool operator==(const Fingerprint&) const = default;
};
BOOST_DESCRIBE_STRUCT(Fingerprint, (), (runtime, vmm_version, cpu, cpu_flags, host_kernel, kept_versions))

// Whether memory that was saved under `saved` can run under `here`. The error is failed_precondition, and
// names what differs, as in "its memory was saved under Linux 6.8.0-110, and this host runs 6.11.0-9".
Status check_restorable(const Fingerprint& saved, const Fingerprint& here);

// Safe from any thread. After a failed boot or restore the caller destroys the machine.
class Runtime {
 public:
  virtual ~Runtime() = default;

  // "firecracker", "qemu-kvm", "gvisor" or "emulated".
  virtual std::string_view name() const = 0;
  virtual Isolation isolation() const = 0;
  virtual Fingerprint fingerprint() const = 0;

  // Each returns a running VM, without waiting for its agent.
  virtual Result<std::unique_ptr<Vm>> boot(const MachineSpec& spec, const Kernel& kernel) = 0;
  virtual Result<std::unique_ptr<Vm>> restore(const MachineSpec& spec, const SnapshotFiles& from) = 0;

  // Starts the jail and the VMM ahead of their snapshot. The disk need only have its size.
  virtual Result<std::unique_ptr<Vm>> prepare(const MachineSpec& spec) = 0;
  // What a VM of `from` could share with the VMs of the snapshot in `relative`, if that is worth it.
  virtual std::optional<SharedMemory> find_shared_memory(const fs::path& /*from*/,
                                                         const fs::path& /*relative*/) {
    return std::nullopt;
  }

  // Takes over a VM that an earlier server left, at whatever step that one died. It may be paused or
  // running. Fails with not_found if it has ended.
  virtual Result<std::unique_ptr<Vm>> adopt(const MachineSpec& spec) = 0;

  // A machine's folder and a snapshot's each hold a disk: the guest's files, in the runtime's own form.

  // Gives a machine a disk of this size, made from a template's image, or blank without one.
  virtual Status make_disk(const fs::path& folder, const std::optional<fs::path>& image, uint64_t bytes) = 0;
  // It takes the place of a blank one.
  virtual Status copy_disk(const fs::path& from, const fs::path& into) = 0;
  virtual Status copy_snapshot(const fs::path& from, const fs::path& into) = 0;
  virtual bool has_disk(const fs::path& folder) const = 0;
  // What is wrong with a machine's, if writes to it may have been lost.
  virtual std::optional<LostWrites> lost_writes(const fs::path& folder) const = 0;
  // Puts it on the host's disk.
  virtual Status sync_disk(const fs::path& folder) = 0;

  // These take a machine at any step of its making, and after its end.

  // Keeps trying while the guest is silent. Fails with unavailable if it refuses, or has ended.
  virtual Result<Socket> connect_agent(const std::string& id, Deadline deadline) = 0;
  // In the background it gets a small share of the processors.
  virtual Status set_background(const std::string& id, bool in_background) = 0;
  // Whether it ended by the guest's own wish. Ask before it is destroyed.
  virtual EndKind kind_of_end(const std::string& id) = 0;
  // Ends it, and removes all that was made for it but its folder. An unknown id succeeds.
  virtual Status destroy(const std::string& id) = 0;
  // The ids of all machines that have anything left on this host, dead or alive.
  virtual Result<std::vector<std::string>> list() = 0;
};

// What one VM may move each second, where the runtime can limit it. 0 is no limit.
struct RateLimits {
  uint32_t disk_mib = 0;
  uint32_t disk_operations = 0;
  uint32_t network_mib = 0;
};

// A template's image is ext4, and gVisor reads EROFS. Both are a guest's work, so each of these runs a
// confined program.
struct ImageConverters {
  std::function<Status(const fs::path& image, const fs::path& root)> to_root;
  // With the changes that a tar archive of an overlay's upper layer holds.
  std::function<Status(const fs::path& root, const Fd& changes, const fs::path& image)> to_image;
};

struct RuntimeOptions {
  launcher::Options programs;
  RateLimits rate_limits;
  ImageConverters converters;
};

// The runtimes' names, best first.
std::vector<std::string> runtime_names();
Isolation isolation_of(std::string_view name);

// Checks what can be checked without a boot: the program, its version, the processor's flags and /dev/kvm.
// The error says how to mend the lack. Needs no root and no launcher.
Status check_runtime(std::string_view name, const launcher::Options& programs);

// Call before root is dropped.
Result<std::unique_ptr<Runtime>> make_runtime(std::string_view name, const RuntimeOptions& options,
                                              launcher::Launcher& launcher);

}  // namespace space::runtime
