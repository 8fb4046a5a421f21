#include "launcher/room_watch.h"

#include <sys/statfs.h>

#include <csignal>
#include <thread>

#include "base/clock.h"
#include "base/limits.h"

namespace space::launcher {
namespace {

constexpr uint64_t kStopBelowBytes = 256 * kMiB;
constexpr Duration kRoomLookPeriod = 50ms;

int lock_whole(int file, int command, short type) {
  struct flock whole{.l_type = type};
  return TEMP_FAILURE_RETRY(::fcntl(file, command, &whole));
}

bool is_relieved(int console) {
  struct flock whole{.l_type = F_WRLCK};
  return ::fcntl(console, F_OFD_GETLK, &whole) == 0 && whole.l_type != F_UNLCK;
}

bool is_nearly_full(int disk) {
  struct statfs status{};
  return ::fstatfs(disk, &status) == 0 && status.f_bavail * status.f_bsize < kStopBelowBytes;
}

}  // namespace

Result<Fd> relieve_keeper(const fs::path& console) {
  Fd file = TRY(open_file(console, O_RDONLY));
  TRY(check(lock_whole(file.get(), F_OFD_SETLKW, F_RDLCK), "lock ", console));
  return file;
}

void watch_room_in_background(pid_t vmm, int stop_signal, int console, int disk) {
  std::thread([=] {
    for (bool is_stopped = false;; std::this_thread::sleep_for(kRoomLookPeriod)) {
      const bool has_server = is_relieved(console);
      const bool must_stop = !has_server && is_nearly_full(disk);
      if (must_stop != std::exchange(is_stopped, must_stop))
        ::tgkill(vmm, vmm, must_stop ? stop_signal : SIGCONT);
      if (!has_server) continue;
      // This gets the lock once the server has gone.
      lock_whole(console, F_OFD_SETLKW, F_WRLCK);
      lock_whole(console, F_OFD_SETLK, F_UNLCK);
    }
  }).detach();
}

}  // namespace space::launcher
