#include "launcher/spawn.h"

#include "base/json.h"
#include "base/limits.h"

namespace space::launcher {
namespace {

constexpr int kAboveInherited = 64;
constexpr size_t kReportBytes = 64 * kKiB;

Result<Fd> copy_aside(int descriptor) {
  return own(::fcntl(descriptor, F_DUPFD_CLOEXEC, kAboveInherited), "copy a descriptor");
}

}  // namespace

Status start_reporting(const Cgroups& cgroups, const std::string& cgroup,
                       const std::function<Status(int report)>& child) {
  auto [reports, report] = TRY(make_pipe());
  report = TRY(copy_aside(report.get()));
  const pid_t parent = ::getpid();
  const Result<pid_t> forked = cgroups.fork_into(cgroup);
  if (::getpid() != parent) {
    report_and_exit(report.get(), forked ? child(report.get()).error() : forked.error());
  }
  TRY(forked);
  report.reset();
  const std::string failure = TRY(read_all(reports.get(), kReportBytes));
  if (failure.empty()) return {};
  return Failure(TRY(decode_json<Error>(failure)));
}

void report_and_exit(int report, const Error& error) {
  std::ignore = write_all(report, encode_json(error));
  ::_exit(1);
}

Status arrange_descriptors(const std::vector<int>& descriptors) {
  std::vector<Fd> copies;
  for (const int descriptor : descriptors) copies.push_back(TRY(copy_aside(descriptor)));
  int number = 0;
  for (const Fd& copy : copies) TRY(check(::dup2(copy.get(), number++), "place a descriptor"));
  return check(::close_range(number, ~0U, CLOSE_RANGE_CLOEXEC), "close descriptors");
}

}  // namespace space::launcher
