// What the host can spare for its VMs and their captures. This class itself sets no limit.
#pragma once

#include <memory>

#include "base/result.h"

namespace space::runtime {

// Safe from any thread.
class Room {
 public:
  // Given back when dropped.
  using Loan = std::shared_ptr<const void>;

  static Room& unlimited() {
    static Room room;
    return room;
  }
  virtual ~Room() = default;

  // Whether guests must stand still, because their next writes could fail.
  virtual bool holds_guests() const { return false; }
  // Before a capture that may write this much to the pool, and then before each of its writes.
  virtual Status expect_writes(uint64_t /*bytes*/) { return {}; }
  virtual Status before_write(uint64_t /*bytes*/) { return {}; }
  // Waits until a capture may use this much memory.
  virtual Result<Loan> borrow_memory(uint64_t /*bytes*/) { return Loan(); }
};

}  // namespace space::runtime
