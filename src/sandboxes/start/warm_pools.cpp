#include "sandboxes/start/warm_pools.h"

#include "base/log.h"

namespace space::sandboxes {
namespace {

// A pool aims at as many VMs as there were creates in this time.
constexpr Duration kDemandTime = 60s;
// Filling leaves the processors to a new sandbox and its first command, though not for ever.
constexpr Duration kLullTime = 250ms;
constexpr Duration kLongestDelay = 2s;
constexpr Duration kReviewPeriod = 1s;
constexpr Duration kRefillRetryTime = 10s;
constexpr Duration kStopTime = 15s;

// The second time round, the code and the pages that a claim and a first command need are already in place.
Status rehearse(machines::Machine& machine, const snapshots::Origin& origin) {
  TRY(machine.greet(machine.id(), origin, /*opens_tls=*/true));
  // An image need have neither of these programs.
  (void)machine.run({"/bin/sh", "-c", "/bin/echo"});
  TRY(machine.greet("", origin));
  (void)machine.run({"echo"});
  return {};
}

}  // namespace

size_t WarmPools::Pool::wanted() const {
  return std::clamp<size_t>(demand.size(), status.settings.min_ready, status.settings.max_ready);
}

Status WarmPools::start() {
  return filler_.spawn([this] { keep_filled(); });
}

void WarmPools::stop() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  const std::vector<machines::MachinePtr> surplus = take_surplus_locked();
  lock.unlock();
  changed_.notify_all();
  in_parallel(surplus.size(), std::thread::hardware_concurrency(), [&](size_t i) { surplus[i]->destroy(); });
  if (!filler_.wait(after(kStopTime))) log::warning("a VM for a warm pool is left to the next server");
}

WarmPools::Pool* WarmPools::find_locked(const WarmPoolSettings& which) {
  const auto found = std::ranges::find_if(
      pools_, [&](const Pool& pool) { return pool.status.settings.is_same_pool(which); });
  return found == pools_.end() ? nullptr : &*found;
}

void WarmPools::set(const WarmPoolSettings& settings) {
  const std::scoped_lock lock(mutex_);
  Pool* pool = find_locked(settings);
  if (pool == nullptr) pool = &pools_.emplace_back();
  pool->status.settings = settings;
  pool->next_try = pool->next_spare_try = Deadline();
  changed_.notify_all();
}

void WarmPools::remove(const WarmPoolSettings& which) {
  const std::scoped_lock lock(mutex_);
  Pool* pool = find_locked(which);
  if (pool == nullptr) return;
  std::ranges::move(pool->ready, std::back_inserter(discarded_));
  std::ranges::move(pool->spare, std::back_inserter(discarded_));
  pools_.remove_if([&](const Pool& other) { return &other == pool; });
  changed_.notify_all();
}

std::vector<WarmPoolStatus> WarmPools::list() const {
  const std::scoped_lock lock(mutex_);
  std::vector<WarmPoolStatus> all;
  for (const Pool& pool : pools_) {
    WarmPoolStatus& status = all.emplace_back(pool.status);
    status.ready = pool.ready.size();
    status.wanted = pool.wanted();
    status.spare = pool.spare.size();
    if (status.ready >= status.wanted && status.spare == kSpareSlots) status.problem.reset();
  }
  return all;
}

machines::MachinePtr WarmPools::claim(const snapshots::Snapshot& snapshot) {
  const snapshots::SnapshotRecord source = snapshot.record();
  if (source.cause != snapshots::SnapshotCause::of_template) return nullptr;
  const WarmPoolSettings which{.template_name = source.origin.template_name,
                               .resources = source.origin.resources,
                               .tenant = source.tenant};
  std::unique_lock lock(mutex_);
  while (Pool* pool = find_locked(which)) {
    machines::MachinePtr machine;
    if (pool->status.snapshot_id == source.id && !pool->ready.empty()) {
      machine = std::move(pool->ready.front());
      pool->ready.pop_front();
      lock.unlock();
      const Status resumed = machine->vm().resume();
      log::if_failed(resumed, "take ", machine->id(), " from its warm pool");
      lock.lock();
      if (!resumed) {
        discarded_.push_back(std::move(machine));
        continue;
      }
      pool = find_locked(which);
      if (pool == nullptr) return machine;
    }
    ++(machine ? pool->status.hits : pool->status.misses);
    pool->demand.push_back(after(kDemandTime));
    if (pool->demand.size() > pool->status.settings.max_ready) pool->demand.pop_front();
    return machine;
  }
  return nullptr;
}

machines::MachinePtr WarmPools::take_spare(const snapshots::Resources& resources) {
  const std::scoped_lock lock(mutex_);
  for (Pool& pool : pools_) {
    if (pool.status.settings.resources != resources || pool.spare.empty()) continue;
    machines::MachinePtr slot = std::move(pool.spare.front());
    pool.spare.pop_front();
    return slot;
  }
  return nullptr;
}

WarmPools::Precedence WarmPools::take_precedence() {
  const std::scoped_lock lock(mutex_);
  ++starts_under_way_;
  fill_by_ = std::min(fill_by_, after(kLongestDelay));
  return {this, [](WarmPools* self) {
            const std::scoped_lock ending(self->mutex_);
            --self->starts_under_way_;
            self->lull_begins_ = after(kLullTime);
            self->changed_.notify_all();
          }};
}

uint64_t WarmPools::waiting_memory_locked() const {
  uint64_t mib = 0;
  for (const Pool& pool : pools_) mib += pool.ready.size() * pool.status.settings.resources.memory_mib;
  return mib;
}

std::vector<machines::MachinePtr> WarmPools::take_surplus_locked() {
  std::vector<machines::MachinePtr> surplus = std::exchange(discarded_, {});
  const auto take_if_ended = [&](const machines::MachinePtr& machine) {
    if (!machine->has_ended()) return false;
    surplus.push_back(machine);
    return true;
  };
  // The newest pool gives way first.
  for (auto pool = pools_.rbegin(); pool != pools_.rend(); ++pool) {
    std::erase_if(pool->demand, [](Deadline until) { return until < Steady::now(); });
    std::erase_if(pool->ready, take_if_ended);
    std::erase_if(pool->spare, take_if_ended);
    if (!pool->spare.empty() && (stopping_ || !capacity_.check_spare(0, machines::Capacity::Spare::keep)))
      std::ranges::move(std::exchange(pool->spare, {}), std::back_inserter(surplus));
    while (!pool->ready.empty() &&
           (stopping_ || pool->ready.size() > pool->wanted() ||
            !capacity_.check_spare(waiting_memory_locked(), machines::Capacity::Spare::keep))) {
      surplus.push_back(std::move(pool->ready.back()));
      pool->ready.pop_back();
    }
    if (pool->ready.empty() && pool->source && pool->source->record().released) pool->source.reset();
  }
  return surplus;
}

WarmPools::Pool* WarmPools::neediest_locked() {
  Pool* neediest = nullptr;
  for (Pool& pool : pools_) {
    if (pool.ready.size() >= pool.wanted() || Steady::now() < pool.next_try) continue;
    const Status room = capacity_.check_spare(
        waiting_memory_locked() + pool.status.settings.resources.memory_mib, machines::Capacity::Spare::add);
    if (!room) {
      pool.status.problem = room.error().message;
    } else if (neediest == nullptr || pool.ready.size() < neediest->ready.size()) {
      neediest = &pool;
    }
  }
  return neediest;
}

WarmPools::Pool* WarmPools::short_of_spares_locked() {
  for (Pool& pool : pools_) {
    if (pool.spare.size() >= kSpareSlots || Steady::now() < pool.next_spare_try) continue;
    const Status room = capacity_.check_spare(0, machines::Capacity::Spare::add);
    if (room) return &pool;
    pool.status.problem = room.error().message;
  }
  return nullptr;
}

Status WarmPools::add_spare(const WarmPoolSettings& to) {
  const machines::MachinePtr slot = TRY(machines_.make_slot(to.resources));
  TRY(slot->open_exit());
  const std::scoped_lock lock(mutex_);
  Pool* pool = find_locked(to);
  if (pool == nullptr || stopping_) return {};
  pool->spare.push_back(slot);
  if (pool->ready.size() >= pool->wanted()) pool->status.problem.reset();
  return {};
}

Status WarmPools::add_ready(const WarmPoolSettings& to) {
  const templates::Template image = TRY(templates_.resolve(to.template_name, to.tenant));
  const snapshots::SnapshotRef snapshot = TRY(templates_.snapshot(image, to.resources));
  const machines::MachinePtr machine =
      TRY(machines_.restore(TRY(snapshots_.files(snapshot)), to.resources, nullptr));
  TRY(machine->set_background(true));
  TRY(machine->open_exit());
  TRY(rehearse(*machine, image.origin));
  TRY(machine->vm().pause());
  TRY(machine->make_durable());
  TRY(machine->set_background(false));

  const std::scoped_lock lock(mutex_);
  Pool* pool = find_locked(to);
  if (pool == nullptr || stopping_) return {};
  if (std::exchange(pool->status.snapshot_id, snapshot->id()) != snapshot->id()) {
    std::ranges::move(std::exchange(pool->ready, {}), std::back_inserter(discarded_));
  }
  pool->source = snapshot;
  pool->ready.push_back(machine);
  pool->status.problem.reset();
  return {};
}

// A VM of a template's earlier version would never be claimed.
void WarmPools::follow_templates() {
  for (const WarmPoolStatus& status : list()) {
    if (status.ready == 0) continue;
    const Result<templates::Template> image =
        templates_.resolve(status.settings.template_name, status.settings.tenant);
    const snapshots::SnapshotRef source = snapshots_.held(status.snapshot_id.value_or(""));
    const bool is_current = image && source && !source->record().released &&
                            source->record().origin.template_digest == image->origin.template_digest;
    if (is_current) continue;
    const std::scoped_lock lock(mutex_);
    if (Pool* pool = find_locked(status.settings)) {
      std::ranges::move(std::exchange(pool->ready, {}), std::back_inserter(discarded_));
    }
  }
}

void WarmPools::keep_filled() {
  while (true) {
    follow_templates();
    std::unique_lock lock(mutex_);
    if (std::vector<machines::MachinePtr> surplus = take_surplus_locked(); !surplus.empty()) {
      lock.unlock();
      continue;
    }
    if (stopping_) return;
    if (const Deadline due = std::min(fill_by_, starts_under_way_ > 0 ? kNever : lull_begins_);
        Steady::now() < due) {
      changed_.wait_until(lock, std::min(due, after(kReviewPeriod)));
      continue;
    }
    fill_by_ = starts_under_way_ > 0 ? after(kLongestDelay) : kNever;
    const Pool* short_of_vms = neediest_locked();
    const Pool* needy = short_of_vms != nullptr ? short_of_vms : short_of_spares_locked();
    if (needy == nullptr) {
      changed_.wait_for(lock, kReviewPeriod);
      continue;
    }
    const WarmPoolSettings settings = needy->status.settings;
    lock.unlock();
    const Status added = short_of_vms != nullptr ? add_ready(settings) : add_spare(settings);
    log::if_failed(added, "fill the warm pool of ", settings.template_name);
    lock.lock();
    if (Pool* pool = find_locked(settings); pool != nullptr && !added) {
      pool->status.problem = added.error().message;
      Deadline& retry = short_of_vms != nullptr ? pool->next_try : pool->next_spare_try;
      retry = after(kRefillRetryTime);
    }
  }
}

}  // namespace space::sandboxes
