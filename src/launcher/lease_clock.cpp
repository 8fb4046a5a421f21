#include "launcher/lease_clock.h"

#include <sys/mman.h>
#include <sys/time.h>

#include <csignal>

namespace space::launcher {
namespace {

using LeaseEnd = std::atomic<int64_t>;

const LeaseEnd* watched_lease = nullptr;

void look_at_lease(int /*signal*/) {
  if (LeaseClock::uptime().count() >= *watched_lease) ::_exit(0);
}

}  // namespace

Duration LeaseClock::uptime() {
  timespec time{};
  ::clock_gettime(CLOCK_BOOTTIME, &time);
  return std::chrono::floor<Duration>(std::chrono::seconds(time.tv_sec) +
                                      std::chrono::nanoseconds(time.tv_nsec));
}

Result<LeaseClock> LeaseClock::map(int file, int protection) {
  void* mapped = ::mmap(nullptr, sizeof(LeaseEnd), protection, MAP_SHARED, file, 0);
  if (mapped == MAP_FAILED) return fail_errno("map the node's lease");
  LeaseClock clock;
  clock.ends_at_.reset(static_cast<LeaseEnd*>(mapped), [](LeaseEnd* end) { ::munmap(end, sizeof *end); });
  return clock;
}

Result<LeaseClock> LeaseClock::open_to_write(const fs::path& file) {
  const Fd opened = TRY(open_file(file, O_RDWR | O_CREAT));
  // Written, so that a full disk cannot fault the mapping later.
  if (TRY(file_size(opened.get())) < sizeof(LeaseEnd))
    TRY(write_at(opened.get(), std::string(sizeof(LeaseEnd), '\0'), 0));
  return map(opened.get(), PROT_READ | PROT_WRITE);
}

Result<LeaseClock> LeaseClock::open_to_read(const fs::path& file) {
  const Fd opened = TRY(open_file(file, O_RDONLY | O_NOFOLLOW | O_NONBLOCK));
  if (TRY(file_size(opened.get())) != sizeof(LeaseEnd)) return fail(Code::corrupt, file, " is no lease");
  return map(opened.get(), PROT_READ);
}

Status LeaseClock::end_process_with_lease() const {
  watched_lease = ends_at_.get();
  struct sigaction action{};
  action.sa_handler = look_at_lease;
  action.sa_flags = SA_RESTART;
  TRY(check(::sigaction(SIGALRM, &action, nullptr), "watch the lease"));
  const timeval period{.tv_sec = 0, .tv_usec = std::chrono::microseconds(kLeaseLookPeriod).count()};
  const itimerval timer{.it_interval = period, .it_value = period};
  return check(::setitimer(ITIMER_REAL, &timer, nullptr), "watch the lease");
}

}  // namespace space::launcher
