#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>

#include "base/clock.h"
#include "base/turnstile.h"
#include "machines/capture_budget.h"
#include "storage/pool.h"

namespace space::machines {

// Admits a VM only if the host has the memory and the disk for it.
class Capacity {
 public:
  // Its memory is given back when the last copy is dropped.
  using Reservation = std::shared_ptr<const void>;

  // Guests may together be promised `overcommit` times the host's memory, since they touch far less.
  Capacity(const storage::Pool& pool, double overcommit);

  // Waits briefly for memory that others hold. Fails with no_capacity, at once if it could never fit.
  Result<Reservation> admit(uint32_t memory_mib);
  // For a VM that already runs.
  Reservation account(uint32_t memory_mib);

  // Captures share a quarter of the host's memory, or what is free if that is less.
  Result<Reservation> lend_to_capture(uint64_t bytes);

  // Captures that nobody waits for leave half of the processors to the rest.
  Turnstile::Pass admit_background_capture() { return background_captures_.enter(30s); }

  // Whether VMs of this much memory in all may wait for sandboxes that do not yet exist. Adding one takes
  // more room than keeping it, so that none is made only to be dropped.
  // `to_be_filled_mib` must be free besides.
  enum class Spare : uint8_t { keep, add };
  Status check_spare(uint64_t memory_mib, Spare purpose, uint64_t to_be_filled_mib = 0);

  struct Report {
    uint64_t promised_mib = 0;
    uint64_t limit_mib = 0;
    uint64_t waiting = 0;
    uint64_t refused = 0;
  };
  Report report();

 private:
  Status check_possible(uint32_t memory_mib) const;
  Status check_memory_locked(uint64_t memory_mib, uint64_t headroom_mib) const;
  Reservation reserve_locked(uint32_t memory_mib);

  const storage::Pool& pool_;
  uint64_t limit_mib_;
  std::mutex mutex_;
  std::condition_variable freed_;
  uint64_t reserved_mib_ = 0;
  uint64_t waiting_ = 0;
  uint64_t refused_ = 0;
  Deadline queue_reopens_;
  CaptureBudget captures_;
  Turnstile background_captures_{std::max(std::thread::hardware_concurrency() / 2, 1U), 2s};
};

}  // namespace space::machines
