#include "machines/capacity.h"

#include "base/limits.h"

namespace space::machines {
namespace {

// What a new VM and the host itself need at the least, whatever has been promised.
constexpr uint64_t kHeadroomMib = 256;
constexpr Duration kQueueTime = 5s;
constexpr Duration kCaptureQueueTime = 5min;
constexpr uint64_t kCapturesShare = 4;  // One part in so many.
// Once a wait has been in vain, those right behind it, such as the rest of a fork, are spared theirs.
constexpr Duration kQueueClosedTime = 1s;

uint64_t host_memory_mib() {
  return static_cast<uint64_t>(::sysconf(_SC_PHYS_PAGES)) * ::sysconf(_SC_PAGESIZE) / kMiB;
}

Result<uint64_t> available_memory_mib() {
  constexpr std::string_view kLabel = "MemAvailable:";
  const std::string report = TRY(read_file("/proc/meminfo"));
  for (const std::string_view line : split(report, '\n')) {
    if (!line.starts_with(kLabel)) continue;
    const std::string_view amount = trim(line.substr(kLabel.size()));
    if (const auto kib = parse_integer<uint64_t>(amount.substr(0, amount.find(' ')))) return *kib / kKiB;
  }
  return fail(Code::internal, "/proc/meminfo does not say how much memory is available");
}

uint64_t memory_for_captures() {
  const uint64_t available = available_memory_mib().value_or(0);
  return std::min(host_memory_mib() / kCapturesShare, available - std::min(available, kHeadroomMib)) * kMiB;
}

}  // namespace

Capacity::Capacity(const storage::Pool& pool, double overcommit)
    : pool_(pool),
      limit_mib_(static_cast<uint64_t>(static_cast<double>(host_memory_mib()) * overcommit)),
      captures_(memory_for_captures) {}

Status Capacity::check_possible(uint32_t memory_mib) const {
  TRY(pool_.require_room());
  if (memory_mib > host_memory_mib()) {
    return fail(Code::no_capacity, "not enough memory: ", memory_mib,
                " MiB were asked for, and this host has ", host_memory_mib());
  }
  if (memory_mib <= limit_mib_) return {};
  return fail(Code::no_capacity, "not enough memory: ", memory_mib,
              " MiB were asked for, and memory_overcommit allows ", limit_mib_, " in all");
}

Status Capacity::check_memory_locked(uint64_t memory_mib, uint64_t headroom_mib) const {
  if (const uint64_t available = TRY(available_memory_mib()); available < headroom_mib) {
    return fail(Code::no_capacity, "not enough memory: this host has only ", available, " MiB free");
  }
  if (reserved_mib_ + memory_mib <= limit_mib_) return {};
  return fail(Code::no_capacity, "not enough memory: ", memory_mib,
              " MiB were asked for, and sandboxes hold ", reserved_mib_, " of the ", limit_mib_,
              " MiB allowed. Suspend or delete some, or raise memory_overcommit");
}

Result<Capacity::Reservation> Capacity::admit(uint32_t memory_mib) {
  Status room = check_possible(memory_mib);
  std::unique_lock lock(mutex_);
  if (room) {
    const Deadline deadline = Steady::now() < queue_reopens_ ? Steady::now() : after(kQueueTime);
    ++waiting_;
    bool waited = false;
    while (!(room = check_memory_locked(memory_mib, kHeadroomMib)) && Steady::now() < deadline) {
      // Nothing announces what the rest of the host frees.
      freed_.wait_until(lock, std::min(deadline, after(200ms)));
      waited = true;
    }
    --waiting_;
    if (room) return reserve_locked(memory_mib);
    if (waited) queue_reopens_ = after(kQueueClosedTime);
  }
  ++refused_;
  return Failure(room.error());
}

Result<Capacity::Reservation> Capacity::lend_to_capture(uint64_t bytes) {
  return captures_.borrow(bytes, after(kCaptureQueueTime));
}

Status Capacity::check_spare(uint64_t memory_mib, Spare purpose, uint64_t to_be_filled_mib) {
  if (purpose == Spare::add) TRY(pool_.require_room());
  const std::scoped_lock lock(mutex_);
  return check_memory_locked(memory_mib, ((purpose == Spare::add ? 3 : 2) * kHeadroomMib) + to_be_filled_mib);
}

Capacity::Report Capacity::report() {
  const std::scoped_lock lock(mutex_);
  return {.promised_mib = reserved_mib_, .limit_mib = limit_mib_, .waiting = waiting_, .refused = refused_};
}

Capacity::Reservation Capacity::account(uint32_t memory_mib) {
  const std::scoped_lock lock(mutex_);
  return reserve_locked(memory_mib);
}

Capacity::Reservation Capacity::reserve_locked(uint32_t memory_mib) {
  reserved_mib_ += memory_mib;
  return {this, [memory_mib](Capacity* self) {
            const std::scoped_lock lock(self->mutex_);
            self->reserved_mib_ -= memory_mib;
            self->freed_.notify_all();
          }};
}

}  // namespace space::machines
