// Holds every guest still before the pool is so full that a write could fail, and lets them run on once there
// is room. It also keeps the pool's image growing ahead of them, and tells captures what they may use.
#pragma once

#include <atomic>
#include <condition_variable>
#include <list>
#include <mutex>

#include "base/tasks.h"
#include "machines/capacity.h"
#include "runtime/runtime.h"

namespace space::machines {

// The pool that the launcher has mounted, measured and resized through it.
Result<storage::Pool> open_pool(launcher::Launcher& launcher, uint64_t min_free_bytes);

class DiskGuard final : public runtime::Room {
 public:
  static constexpr std::string_view kCause =
      "the host's disk is full; it runs on by itself when there is room";

  DiskGuard(const storage::Pool& pool, Capacity& capacity);

  // no_capacity, with the details reason=sandbox_held.
  static Failure refusal(const std::string& sandbox_id);

  // For as long as the VM lives. `ran_on` is called after each hold.
  void watch(const std::shared_ptr<runtime::Vm>& vm, std::function<void()> ran_on);
  // Waits out a short hold, as when the pool is growing, and otherwise refuses.
  Status await_release(const std::string& sandbox_id);

  bool holds_guests() const override { return holds_; }
  Status expect_writes(uint64_t bytes) override { return pool_.require_room(bytes); }
  Status before_write(uint64_t bytes) override { return pool_.make_room(bytes); }
  Result<Loan> borrow_memory(uint64_t bytes) override { return capacity_.lend_to_capture(bytes); }

 private:
  struct Watched {
    std::weak_ptr<runtime::Vm> vm;
    std::function<void()> ran_on;
    std::atomic<bool> is_being_settled = false;
  };

  void look();
  void settle_all();
  void adjust_pool();

  const storage::Pool& pool_;
  Capacity& capacity_;
  std::atomic<bool> holds_;
  std::mutex mutex_;
  std::condition_variable released_;
  Steady::time_point held_since_;
  std::list<std::shared_ptr<Watched>> watched_;

  Deadline next_settling_;
  Deadline next_adjustment_;
  std::string last_complaint_;
  Tasks settling_;
  // Apart, since growing may be slow just when holding must be quick.
  Periodic adjusting_;
  Periodic looking_;
};

}  // namespace space::machines
