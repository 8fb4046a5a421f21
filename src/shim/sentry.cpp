#include "shim/sentry.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include "base/limits.h"
#include "base/packet.h"
#include "base/socket.h"
#include "shim/runsc.h"

namespace space::shim {
namespace {

constexpr Duration kSentryCallTime = 5min;
constexpr size_t kSentryReplyBytes = 64 * kKiB;

struct SentryReply {
  bool success = false;
  std::string err;
};
BOOST_DESCRIBE_STRUCT(SentryReply, (), (success, err))

json::array whole_disk() {
  return {json::object{{"paths", json::array{json::object{{"path", "/"}}}}}};
}

}  // namespace

Result<Sentry> Sentry::open(pid_t pid) {
  Sentry sentry;
  sentry.pid_ = pid;
  sentry.handle_ = TRY(own(::syscall(SYS_pidfd_open, pid, 0), "watch gVisor"));
  if (const int error = ::clock_getcpuclockid(pid, &sentry.clock_)) return os_failure(error, "watch gVisor");
  sentry.sizes_ = TRY(open_file(concat("/proc/", pid, "/statm"), O_RDONLY));
  sentry.nowhere_ = TRY(open_file("/dev/null", O_WRONLY));
  const fs::path folder = concat("/proc/", pid, "/fd");
  for (const std::string& number : TRY(list_folder(folder))) {
    std::error_code gone;
    const std::string name = fs::read_symlink(folder / number, gone).filename();
    if (name.starts_with("memfd:runsc-memory ")) sentry.memory_ = TRY(open_file(folder / number, O_RDONLY));
    // As Linux shows a file that never had a name.
    if (name.starts_with('#')) sentry.store_ = TRY(open_file(folder / number, O_RDONLY));
  }
  if (!sentry.memory_ || !sentry.store_)
    return fail(Code::internal, "gVisor's memory or files are not in sight");
  return sentry;
}

Sentry::Memory Sentry::measure_memory() const {
  struct stat status{};
  ::fstat(memory_.get(), &status);
  std::array<char, 128> text{};
  const auto pages = split({text.data(), read_at(sizes_.get(), text, 0).value_or(0)}, ' ');
  const auto bytes = [&](size_t at) {
    return at < pages.size() ? parse_integer<uint64_t>(pages[at]).value_or(0) * 4 * kKiB : 0;
  };
  // Resident, less what is shared.
  return {.guest = static_cast<uint64_t>(status.st_blocks) * S_BLKSIZE,
          .own = bytes(1) - std::min(bytes(1), bytes(2))};
}

std::chrono::nanoseconds Sentry::processor_time() const {
  timespec time{};
  ::clock_gettime(clock_, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

Status Sentry::checkpoint(int state, int memory_map, int pages, const FileListing& listing) const {
  const auto& [manifest, tree, map] = listing.parts;
  return call("containerManager.Checkpoint",
              {{"metadata", json::object{{"compression", "none"}}},
               {"have_pages_file", true},
               {"Resume", true},
               {"split_fs_checkpoint_paths", whole_disk()}},
              {state, memory_map, pages, manifest.get(), tree.get(), map.get(), nowhere_.get()});
}

Status Sentry::list_files(const FileListing& listing) const {
  const auto& [manifest, tree, map] = listing.parts;
  return call("containerManager.FSSave", {{"paths", whole_disk()}},
              {manifest.get(), tree.get(), map.get(), nowhere_.get()});
}

Status Sentry::export_files(int archive) const {
  return call("Fs.TarRootfsUpperLayer", {{"ContainerID", kContainerName}}, {archive});
}

Status Sentry::call(std::string_view method, json::object argument, const std::vector<int>& files) {
  const Deadline deadline = after(kSentryCallTime);
  Socket socket(TRY(own(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "make a socket")));
  sockaddr_un address{.sun_family = AF_UNIX};
  kSentrySocket.copy(address.sun_path, sizeof address.sun_path - 1);
  TRY(check(::connect(socket.descriptor(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
            "reach gVisor"));
  TRY(send_packet(socket.descriptor(),
                  json::serialize(json::object{{"method", method}, {"arg", std::move(argument)}}), files,
                  deadline));
  // Nothing marks the end of a reply but that it is whole.
  std::array<char, 4096> piece;
  for (std::string text; text.size() < kSentryReplyBytes;) {
    const size_t got = TRY(socket.read(piece, deadline));
    if (got == 0) return fail(Code::unavailable, "gVisor has ended");
    const Result<SentryReply> reply = decode_json<SentryReply>(text.append(piece.data(), got));
    if (!reply) continue;
    if (reply->success) return {};
    return fail(reply->err.contains("no space left") ? Code::disk_full : Code::internal,
                "gVisor: ", printable(reply->err.substr(0, reply->err.find('\n'))));
  }
  return fail(Code::internal, "gVisor's reply is too long");
}

}  // namespace space::shim
