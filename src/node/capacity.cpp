#include "node/capacity.h"

#include "base/limits.h"

namespace space::node {
namespace {

// What a new VM and the host itself need at the least, whatever has been promised.
constexpr uint64_t kHeadroomMib = 256;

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

}  // namespace

Capacity::Capacity(const storage::Pool& pool, double overcommit)
    : pool_(pool), limit_mib_(static_cast<uint64_t>(static_cast<double>(host_memory_mib()) * overcommit)) {}

Result<Capacity::Reservation> Capacity::admit(uint32_t memory_mib) {
  TRY(pool_.require_room());
  if (memory_mib > host_memory_mib()) {
    return fail(Code::no_capacity, "not enough memory: ", memory_mib,
                " MiB were asked for, and this host has ", host_memory_mib());
  }
  if (const uint64_t available = TRY(available_memory_mib()); available < kHeadroomMib) {
    return fail(Code::no_capacity, "not enough memory: this host has only ", available, " MiB free");
  }
  const std::scoped_lock lock(mutex_);
  if (reserved_mib_ + memory_mib > limit_mib_) {
    return fail(Code::no_capacity, "not enough memory: ", memory_mib,
                " MiB were asked for, and sandboxes hold ", reserved_mib_, " of the ", limit_mib_,
                " MiB allowed. Suspend or delete some, or raise memory_overcommit");
  }
  return reserve_locked(memory_mib);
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
          }};
}

}  // namespace space::node
