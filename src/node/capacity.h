#pragma once

#include <memory>
#include <mutex>

#include "storage/pool.h"

namespace space::node {

// Admits a VM only if the host has the memory and the disk for it.
class Capacity {
 public:
  // Its memory is given back when the last copy is dropped.
  using Reservation = std::shared_ptr<const void>;

  // Guests may together be promised `overcommit` times the host's memory, since they touch far less.
  Capacity(const storage::Pool& pool, double overcommit);

  // Fails with no_capacity.
  Result<Reservation> admit(uint32_t memory_mib);
  // For a VM that already runs.
  Reservation account(uint32_t memory_mib);

 private:
  Reservation reserve_locked(uint32_t memory_mib);

  const storage::Pool& pool_;
  uint64_t limit_mib_;
  std::mutex mutex_;
  uint64_t reserved_mib_ = 0;
};

}  // namespace space::node
