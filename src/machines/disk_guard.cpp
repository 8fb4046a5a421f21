#include "machines/disk_guard.h"

#include "base/log.h"

namespace space::machines {
namespace {

constexpr Duration kDiskLookPeriod = 25ms;
constexpr Duration kAdjustmentPeriod = 100ms;
constexpr Duration kAdjustmentRetryTime = 1s;
// For a VM that was busy, or that stopped by itself.
constexpr Duration kSettlingPeriod = 250ms;
constexpr Duration kShortHoldTime = 3s;

}  // namespace

Result<storage::Pool> open_pool(launcher::Launcher& launcher, uint64_t min_free_bytes) {
  storage::Pool::Options options{.folder = launcher.folders().pool, .min_free_bytes = min_free_bytes};
  options.measure = [&launcher] { return launcher.measure_room(); };
  if (launcher.pool_is_image())
    options.resize = [&launcher](uint64_t free_bytes) { return launcher.resize_pool(free_bytes); };
  return storage::Pool::open(std::move(options));
}

DiskGuard::DiskGuard(const storage::Pool& pool, Capacity& capacity)
    : pool_(pool),
      capacity_(capacity),
      holds_(pool.is_short(false, 0)),
      adjusting_(kAdjustmentPeriod, [this] { adjust_pool(); }),
      looking_(kDiskLookPeriod, [this] { look(); }) {}

Failure DiskGuard::refusal(const std::string& sandbox_id) {
  return Failure(Error{.code = Code::no_capacity,
                       .message = concat("sandbox ", sandbox_id, " is held: ", kCause),
                       .details = {{"reason", "sandbox_held"}, {"sandbox_id", sandbox_id}}});
}

void DiskGuard::watch(const std::shared_ptr<runtime::Vm>& vm, std::function<void()> ran_on) {
  auto watched = std::make_shared<Watched>();
  watched->vm = vm;
  watched->ran_on = std::move(ran_on);
  const std::scoped_lock lock(mutex_);
  watched_.push_back(std::move(watched));
}

Status DiskGuard::await_release(const std::string& sandbox_id) {
  if (!holds_) return {};
  std::unique_lock lock(mutex_);
  if (released_.wait_until(lock, held_since_ + kShortHoldTime, [&] { return !holds_; })) return {};
  return refusal(sandbox_id);
}

void DiskGuard::look() {
  static const size_t processors = std::thread::hardware_concurrency();
  std::unique_lock lock(mutex_);
  const size_t writers = std::min(watched_.size(), processors);
  lock.unlock();
  const bool holds = pool_.is_short(holds_, writers);
  if (holds == holds_) {
    if (Steady::now() >= next_settling_) settle_all();
    return;
  }
  lock.lock();
  holds_ = holds;
  held_since_ = Steady::now();
  lock.unlock();
  released_.notify_all();
  settle_all();
  if (holds) log::warning("the disk is nearly full: every sandbox is held until there is room");
  if (!holds) log::info("the disk has room again: sandboxes run on");
}

void DiskGuard::settle_all() {
  next_settling_ = after(kSettlingPeriod);
  std::unique_lock lock(mutex_);
  std::erase_if(watched_, [](const auto& watched) { return watched->vm.expired(); });
  const std::vector all(watched_.begin(), watched_.end());
  lock.unlock();
  for (const std::shared_ptr<Watched>& watched : all) {
    const std::shared_ptr<runtime::Vm> vm = watched->vm.lock();
    if (!vm || !vm->is_unsettled() || watched->is_being_settled.exchange(true)) continue;
    // Each on its own thread, so that a VMM which does not answer delays no other.
    const Status started = settling_.spawn([watched, vm] {
      const Result<bool> runs = vm->settle();
      watched->is_being_settled = false;
      if (!runs && runs.error().code != Code::not_found) log::if_failed(runs, "hold or release a VM");
      if (runs.value_or(false)) watched->ran_on();
    });
    log::if_failed(started, "hold or release a VM");
    if (!started) watched->is_being_settled = false;
  }
}

void DiskGuard::adjust_pool() {
  if (Steady::now() < next_adjustment_) return;
  const Status adjusted = pool_.adjust();
  const std::string complaint = adjusted ? "" : adjusted.error().message;
  if (complaint != std::exchange(last_complaint_, complaint)) log::if_failed(adjusted, "size the pool");
  if (!adjusted) next_adjustment_ = after(kAdjustmentRetryTime);
}

}  // namespace space::machines
