#include "runtime/jailed_vm.h"

#include <poll.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "base/log.h"
#include "runtime/ending.h"

namespace space::runtime {
namespace {

// A dying VMM's socket closes a little before its jail has ended.
constexpr Duration kDyingTime = 2s;

// By way of a descriptor, as a socket's address is too short for some paths.
sockaddr_un address_of(int descriptor, std::string_view suffix) {
  sockaddr_un address{.sun_family = AF_UNIX};
  concat("/proc/self/fd/", descriptor, suffix).copy(address.sun_path, sizeof address.sun_path - 1);
  return address;
}

Result<Fd> unix_socket(int type) {
  return own(::socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "make a socket");
}

}  // namespace

Result<std::unique_ptr<Vm>> as_start(Result<std::unique_ptr<Vm>> started) {
  if (!started && started.error().code == Code::not_found) started.error().code = Code::internal;
  return started;
}

Result<Fd> listen_at(const fs::path& path, int type) {
  TRY(remove_tree(path));
  const Fd folder = TRY(open_file(path.parent_path(), O_PATH | O_DIRECTORY));
  const sockaddr_un address = address_of(folder.get(), concat('/', path.filename()));
  Fd socket = TRY(unix_socket(type));
  TRY(check(::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), "bind ",
            path));
  TRY(check(::listen(socket.get(), SOMAXCONN), "listen on ", path));
  return socket;
}

Result<Socket> connect_at(int folder, const std::string& name, int type) {
  const Fd file =
      TRY(own(::openat(folder, name.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC), "find the VMM's socket"));
  struct stat status{};
  TRY(check(::fstat(file.get(), &status), "stat"));
  if (!S_ISSOCK(status.st_mode)) return fail(Code::internal, "the VMM's socket is not a socket");
  const sockaddr_un address = address_of(file.get(), "");
  Fd socket = TRY(unix_socket(type));
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) < 0) {
    if (errno == ECONNREFUSED) return fail(Code::not_found, "the VMM is not listening");
    return fail_errno("connect to the VMM");
  }
  return Socket(std::move(socket));
}

Status JailedVm::attach() {
  attachment_ = TRY(launcher_.attach(spec_.id));
  return {};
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
  const Room::Loan loan = TRY(spec_.room->borrow_memory(MemoryImage::kSetAsideBytes + bytes_of_capture()));
  const bool was_running = TRY(is_meant_to_run());
  frozen_so_far_ = {};
  Status saved = save(into, then == AfterCapture::run);
  if (saved) {
    image_is_in_doubt_ = false;
    return {};
  }
  log::if_failed(was_running ? resume() : pause(), "put ", spec_.id, " back as it was");
  for (const std::string& name : list_folder(into.folder).value_or(std::vector<std::string>()))
    ::unlink((into.folder / name).c_str());
  return explained(std::move(saved));
}

Result<MemoryImage> JailedVm::open_memory_image(uint64_t bytes) {
  if (std::exchange(image_is_in_doubt_, true)) TRY(MemoryImage::forget_cache(spec_));
  return MemoryImage::open(spec_, bytes);
}

Status JailedVm::while_frozen(const std::function<Status()>& before, const std::function<Status()>& frozen,
                              bool then_resume) {
  const std::scoped_lock lock(running_mutex_);
  if (before) TRY(before());
  const Steady::time_point began = Steady::now();
  TRY(wish_locked(false));
  TRY(frozen());
  frozen_so_far_ += std::chrono::ceil<Duration>(Steady::now() - began);
  last_freeze_ = frozen_so_far_;
  return then_resume ? wish_locked(true) : Status();
}

}  // namespace space::runtime
