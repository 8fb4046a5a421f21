#include "runtime/jailed_vm.h"

#include <poll.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "base/limits.h"
#include "base/log.h"
#include "runtime/ending.h"

namespace space::runtime {
namespace {

// The VMM's own code and buffers, and room for the page cache to work in.
constexpr uint64_t kOverheadBytes = 384 * kMiB;
// A dying VMM's socket closes a little before its jail has ended.
constexpr Duration kDyingTime = 2s;

// By way of a descriptor, as a socket's address is too short for some paths.
sockaddr_un address_of(int descriptor, std::string_view suffix) {
  sockaddr_un address{.sun_family = AF_UNIX};
  concat("/proc/self/fd/", descriptor, suffix).copy(address.sun_path, sizeof address.sun_path - 1);
  return address;
}

Result<Fd> unix_socket() {
  return own(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "make a socket");
}

}  // namespace

launcher::Resources resources_for(Size size, uint64_t scratch_bytes) {
  const uint64_t memory = size.memory_mib * kMiB;
  // One more processor for its devices, and a share of its memory for page tables.
  return {.cpus = size.vcpus + 1,
          .memory_bytes = memory + (memory / 32) + scratch_bytes + kOverheadBytes,
          .scratch_bytes = scratch_bytes + kDevicesBytes};
}

Status check_snapshot(const SnapshotFiles& snapshot, Size size) {
  const Fd memory = TRY(open_file(snapshot.memory(), O_RDONLY));
  const uint64_t bytes = TRY(file_size(memory.get()));
  if (bytes == size.memory_mib * kMiB) return {};
  return fail(Code::corrupt, "the snapshot has ", bytes, " bytes of memory, not ", size.memory_mib, " MiB");
}

Result<std::unique_ptr<Vm>> as_start(Result<std::unique_ptr<Vm>> started) {
  if (!started && started.error().code == Code::not_found) started.error().code = Code::internal;
  return started;
}

Result<Fd> listen_at(const fs::path& path) {
  TRY(remove_tree(path));
  const Fd folder = TRY(open_file(path.parent_path(), O_PATH | O_DIRECTORY));
  const sockaddr_un address = address_of(folder.get(), concat('/', path.filename()));
  Fd socket = TRY(unix_socket());
  TRY(check(::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), "bind ",
            path));
  TRY(check(::listen(socket.get(), SOMAXCONN), "listen on ", path));
  return socket;
}

Result<Socket> connect_at(int folder, const std::string& name) {
  const Fd file =
      TRY(own(::openat(folder, name.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC), "find the VMM's socket"));
  struct stat status{};
  TRY(check(::fstat(file.get(), &status), "stat"));
  if (!S_ISSOCK(status.st_mode)) return fail(Code::internal, "the VMM's socket is not a socket");
  const sockaddr_un address = address_of(file.get(), "");
  Fd socket = TRY(unix_socket());
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) < 0) {
    if (errno == ECONNREFUSED) return fail(Code::not_found, "the VMM is not listening");
    return fail_errno("connect to the VMM");
  }
  return Socket(std::move(socket));
}

Status JailedVm::attach() {
  attachment_ = TRY(launcher_.attach(spec_.id));
  return disk_.open(spec_);
}

std::string JailedVm::exit_cause() const {
  return describe_ending(program_, launcher_.ending(spec_.id), console());
}

Failure JailedVm::explain(Error error) const {
  const bool lost = error.code == Code::unavailable || error.code == Code::not_found;
  const bool ended = attachment_.exit
                         ? wait_for(exit_descriptor(), POLLIN, after(lost ? kDyingTime : 0s)).has_value()
                         : error.code == Code::not_found;
  if (ended) return fail(Code::not_found, "the VM has ended: ", exit_cause());
  return Failure(std::move(error));
}

Result<Fd> JailedVm::open_scratch_file(std::string_view name) const {
  Fd file = TRY(own(::openat(scratch_folder(), std::string(name).c_str(),
                             O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600),
                    "open the VMM's ", name));
  struct stat status{};
  TRY(check(::fstat(file.get(), &status), "stat"));
  if (!S_ISREG(status.st_mode) || status.st_uid != ::geteuid()) {
    return fail(Code::internal, "the VMM has put a file of its own in the place of ", name);
  }
  TRY(check(::fchmod(file.get(), 0666), "chmod ", name));
  return file;
}

Status JailedVm::apply_locked(bool to_run) {
  const bool runs = to_run && !spec_.room->holds_guests();
  runs_.reset();
  TRY(explained(set_running(runs)));
  runs_ = runs;
  return {};
}

Status JailedVm::wish_locked(bool to_run) {
  TRY(apply_locked(to_run));
  meant_to_run_ = to_run;
  return {};
}

Status JailedVm::wish(bool to_run) {
  const std::scoped_lock lock(running_mutex_);
  return wish_locked(to_run);
}

Status JailedVm::note_running() {
  const std::scoped_lock lock(running_mutex_);
  meant_to_run_ = runs_ = true;
  return spec_.room->holds_guests() ? apply_locked(true) : Status();
}

bool JailedVm::is_unsettled_locked() {
  if (!meant_to_run_) return false;
  const bool should_run = *meant_to_run_ && !spec_.room->holds_guests();
  if (runs_ == should_run && !(should_run && may_have_stalled())) return false;
  return !wait_for(exit_descriptor(), POLLIN, Steady::now());
}

// Whoever has the lock has frozen the guest, or has a VMM that stops by itself.
bool JailedVm::is_unsettled() {
  const std::unique_lock lock(running_mutex_, std::try_to_lock);
  return lock && is_unsettled_locked();
}

Result<bool> JailedVm::settle() {
  const std::scoped_lock lock(running_mutex_);
  if (!is_unsettled_locked()) return false;
  TRY(apply_locked(*meant_to_run_));
  return *runs_;
}

Result<bool> JailedVm::is_meant_to_run() {
  const std::scoped_lock lock(running_mutex_);
  return meant_to_run_ ? *meant_to_run_ : explained(is_running());
}

Status JailedVm::capture(const SnapshotFiles& into, AfterCapture then) {
  const Room::Loan loan = TRY(
      spec_.room->borrow_memory(MemoryImage::kSetAsideBytes + kDevicesBytes + scratch_bytes_of_capture()));
  const bool was_running = TRY(is_meant_to_run());
  Status saved = save(into, then == AfterCapture::run);
  if (saved) return {};
  log::if_failed(was_running ? resume() : pause(), "put ", spec_.id, " back as it was");
  for (const fs::path& file : {into.memory(), into.devices(), into.disk()}) ::unlink(file.c_str());
  return explained(std::move(saved));
}

Status JailedVm::save(const SnapshotFiles& into, bool then_resume) {
  if (std::exchange(image_is_in_doubt_, true)) TRY(MemoryImage::forget_cache(spec_));
  MemoryImage memory = TRY(MemoryImage::open(spec_));
  const Fd devices = TRY(open_scratch_file(kDevicesName));
  TRY(write_back_disk());
  TRY(save_still(memory, into, then_resume));

  // A copy, so that the VMM has never had the snapshot's file open.
  TRY(write_file(into.devices(), TRY(read_all(devices.get(), kDevicesBytes))));
  TRY(finish_memory(memory, into.memory()));
  image_is_in_doubt_ = false;
  return {};
}

Status JailedVm::save_still(MemoryImage& memory, const SnapshotFiles& into, bool then_resume) {
  const std::scoped_lock lock(running_mutex_);
  TRY(before_freeze(memory));
  TRY(wish_locked(false));
  TRY(save_frozen(memory));
  TRY(reflink(spec_.disk(), into.disk()));
  // Nothing is dirty by now. This asks whether the VMM's own flush, or the reflink's, lost anything.
  TRY(write_back_disk());
  return then_resume ? wish_locked(true) : Status();
}

}  // namespace space::runtime
