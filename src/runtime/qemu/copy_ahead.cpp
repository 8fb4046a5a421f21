#include "runtime/qemu/copy_ahead.h"

#include <thread>

#include "base/limits.h"
#include "base/tasks.h"
#include "runtime/micro_vm.h"
#include "runtime/qemu/migration_stream.h"

namespace space::runtime::qemu {
namespace {

constexpr uint64_t kLeastWorthCopying = 96 * kMiB;
constexpr uint64_t kLeastShareWorthCopying = 4;  // One part in so many.
constexpr int kFreezeMilliseconds = 4;
constexpr uint64_t kUnlimitedBandwidth = uint64_t{1} << 40;

struct Migration {
  std::string status;
};
BOOST_DESCRIBE_STRUCT(Migration, (), (status))

Status stream_into(Monitor& monitor, MemoryImage& memory, Deadline deadline) {
  // QEMU may not answer until its pages have been read.
  Tasks freezing;
  auto [ours, theirs] = TRY(Socket::pair());
  TRY(monitor.give_descriptor("copy", theirs.release().get(), deadline));
  TRY(monitor.execute("migrate-set-parameters",
                      {{"max-bandwidth", kUnlimitedBandwidth}, {"downtime-limit", kFreezeMilliseconds}},
                      deadline));
  TRY(monitor.execute("migrate", {{"uri", "fd:copy"}}, deadline));

  // A guest that writes faster than this copies is frozen once half of its memory has come twice.
  const uint64_t pages_before_freezing = memory.size() / kPageBytes * 3 / 2;
  uint64_t pages = 0;
  return read_migration(ours, memory.size(), deadline, [&](uint64_t offset, std::string_view page) -> Status {
    if (++pages == pages_before_freezing)
      TRY(freezing.spawn([&] { (void)monitor.execute("stop", {}, deadline); }));
    if (pages > 3 * pages_before_freezing) return fail(Code::internal, "QEMU's migration does not end");
    return memory.offer_page(offset, page);
  });
}

// With its socket closed, a migration that has not completed fails.
Result<std::string> await_outcome(Monitor& monitor) {
  for (const Deadline deadline = after(kCommandTime);; std::this_thread::sleep_for(1ms)) {
    const json::value reply = TRY(monitor.execute("query-migrate", {}, deadline));
    std::string status = TRY(from_json<Migration>(reply)).status;
    if (status.empty() || status == "completed" || status == "failed" || status == "cancelled") return status;
  }
}

}  // namespace

bool is_worth_copying_ahead(const std::vector<Range>& written, uint64_t memory_bytes) {
  return bytes_in(written) >= std::max(kLeastWorthCopying, memory_bytes / kLeastShareWorthCopying);
}

Status copy_ahead(Monitor& monitor, MemoryImage& memory) {
  const Status streamed = stream_into(monitor, memory, after(kSaveTime));
  const std::string outcome = TRY(await_outcome(monitor));
  TRY(streamed);
  if (outcome != "completed") return fail(Code::internal, "QEMU's migration ended as ", printable(outcome));
  return {};
}

}  // namespace space::runtime::qemu
