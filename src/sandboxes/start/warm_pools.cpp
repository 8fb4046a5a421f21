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
constexpr Duration kAgentWakeTime = 1s;
constexpr size_t kMostSnapshotPools = 8;
// A snapshot that is used once or twice is not worth VMs that may never be claimed.
constexpr size_t kCreatesBeforePool = 2;

// The second time round, the code and the pages that a claim and a first command need are already in place.
Status rehearse(machines::Machine& machine, const snapshots::Origin& origin) {
  TRY(machine.set_background(true));
  TRY(machine.greet(machine.id(), origin, /*opens_tls=*/true));
  // An image need have neither of these programs.
  (void)machine.run({"/bin/sh", "-c", "/bin/echo"});
  TRY(machine.greet("", origin));
  (void)machine.run({"echo"});
  return machine.set_background(false);
}

// Opens the connection that the greeting will use, and brings in most of its code. It changes nothing.
void wake_agent(machines::Machine& machine) {
  (void)machine.agent().call(protocol::StatFile{.actor = {"0"}, .path = "/etc/hosts"}, after(kAgentWakeTime));
}

void move_all(std::deque<machines::MachinePtr>& from, std::vector<machines::MachinePtr>& to) {
  std::ranges::move(std::exchange(from, {}), std::back_inserter(to));
}

}  // namespace

size_t WarmPools::Pool::wanted() const {
  const size_t creates = is_of_snapshot && demand.size() <= kCreatesBeforePool ? 0 : demand.size();
  return std::clamp<size_t>(creates, status.settings.min_ready, status.settings.max_ready);
}

Status WarmPools::start(uint32_t most_for_a_snapshot) {
  const std::scoped_lock lock(mutex_);
  most_for_a_snapshot_ = most_for_a_snapshot;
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

WarmPools::PoolPtr WarmPools::find_locked(const WarmPoolSettings& which) {
  const auto found = std::ranges::find_if(
      pools_, [&](const PoolPtr& pool) { return pool->status.settings.is_same_pool(which); });
  return found == pools_.end() ? nullptr : *found;
}

void WarmPools::set(const WarmPoolSettings& settings) {
  const std::scoped_lock lock(mutex_);
  PoolPtr pool = find_locked(settings);
  if (!pool) pool = pools_.emplace_back(std::make_shared<Pool>());
  pool->status.settings = settings;
  pool->next_try = pool->next_spare_try = Deadline();
  changed_.notify_all();
}

void WarmPools::remove(const WarmPoolSettings& which) {
  const std::scoped_lock lock(mutex_);
  const PoolPtr pool = find_locked(which);
  if (!pool) return;
  move_all(pool->ready, discarded_);
  move_all(pool->spare, discarded_);
  pools_.remove(pool);
  changed_.notify_all();
}

bool WarmPools::empty_those_of(const std::string& tenant) {
  std::vector<machines::MachinePtr> emptied;  // Destroyed after the lock.
  const std::scoped_lock lock(mutex_);
  bool is_coming = false;
  for (const PoolPtr& pool : pools_) {
    if (pool->status.settings.tenant != tenant) continue;
    move_all(pool->ready, emptied);
    pool->demand.clear();
    if (!pool->is_of_snapshot) pool->next_try = after(kRefillRetryTime);
    ++pool->emptyings;
    is_coming = is_coming || pool->ready_coming > 0;
  }
  return is_coming || !emptied.empty();
}

std::vector<WarmPoolStatus> WarmPools::list() const {
  const std::scoped_lock lock(mutex_);
  std::vector<WarmPoolStatus> all;
  for (const PoolPtr& pool : pools_) {
    if (pool->is_of_snapshot) continue;
    WarmPoolStatus& status = all.emplace_back(pool->status);
    status.ready = pool->ready.size();
    status.wanted = pool->wanted();
    status.spare = pool->spare.size();
    if (status.ready >= status.wanted && status.spare == kSpareSlots) status.problem.reset();
  }
  return all;
}

WarmPools::PoolPtr WarmPools::open_for_locked(const snapshots::SnapshotRef& snapshot,
                                              WarmPoolSettings which) {
  if (most_for_a_snapshot_ == 0) return nullptr;
  const auto is_of_snapshot = [](const PoolPtr& pool) { return pool->is_of_snapshot; };
  if (std::cmp_greater_equal(std::ranges::count_if(pools_, is_of_snapshot), kMostSnapshotPools)) {
    const auto unproven = std::ranges::find_if(pools_, [](const PoolPtr& pool) {
      return pool->is_of_snapshot && pool->wanted() + pool->ready.size() + pool->ready_coming == 0;
    });
    if (unproven == pools_.end()) return nullptr;
    pools_.erase(unproven);
  }
  which.max_ready = most_for_a_snapshot_;
  return pools_.emplace_back(
      std::make_shared<Pool>(Pool{.status = {.settings = std::move(which), .snapshot_id = snapshot->id()},
                                  .source = snapshot,
                                  .is_of_snapshot = true}));
}

machines::MachinePtr WarmPools::claim(const snapshots::SnapshotRef& snapshot, bool is_create) {
  const snapshots::SnapshotRecord source = snapshot->record();
  const bool is_template = source.cause == snapshots::SnapshotCause::of_template;
  if (!is_template && !is_create) return nullptr;
  const WarmPoolSettings which{
      .template_name = is_template ? source.origin.template_name : concat('@', source.id),
      .resources = source.origin.resources,
      .tenant = source.tenant};
  const bool may_get_pool = !is_template && source.fingerprint == machines_.runtime().fingerprint();
  std::unique_lock lock(mutex_);
  PoolPtr pool = find_locked(which);
  if (!pool && may_get_pool) pool = open_for_locked(snapshot, which);
  if (!pool) return nullptr;
  pool->demand.push_back(after(kDemandTime));
  if (pool->demand.size() > pool->status.settings.max_ready + kCreatesBeforePool) pool->demand.pop_front();
  while (pool->status.snapshot_id == source.id && !pool->ready.empty()) {
    machines::MachinePtr machine = std::move(pool->ready.front());
    pool->ready.pop_front();
    const bool is_paused = pool->waits_paused;
    lock.unlock();
    // One that has ended says why as it is resumed.
    const Status resumed = is_paused || machine->has_ended() ? machine->vm().resume() : Status();
    log::if_failed(resumed, "take ", machine->id(), " from its warm pool");
    lock.lock();
    if (resumed) {
      ++pool->status.hits;
      return machine;
    }
    discarded_.push_back(std::move(machine));
  }
  ++pool->status.misses;
  return nullptr;
}

machines::MachinePtr WarmPools::take_spare(const snapshots::Resources& resources) {
  const std::scoped_lock lock(mutex_);
  for (const PoolPtr& pool : pools_) {
    if (pool->status.settings.resources != resources || pool->spare.empty()) continue;
    machines::MachinePtr slot = std::move(pool->spare.front());
    pool->spare.pop_front();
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

uint64_t WarmPools::waiting_memory_locked(const Pool& seen_by) const {
  uint64_t mib = 0;
  for (const PoolPtr& pool : pools_) {
    if (seen_by.is_of_snapshot || !pool->is_of_snapshot)
      mib += (pool->ready.size() + pool->ready_coming) * pool->status.settings.resources.memory_mib;
  }
  return mib;
}

// A guest can make its snapshot slow to restore, so those pools have fewer threads, and their own.
bool WarmPools::has_free_hand_locked(const Pool& pool) const {
  size_t busy = 0;
  for (const PoolPtr& other : pools_) {
    if (other->is_of_snapshot == pool.is_of_snapshot) busy += other->ready_coming + other->spare_coming;
  }
  return busy < std::max(std::thread::hardware_concurrency() / (pool.is_of_snapshot ? 2 : 1), 1U);
}

std::vector<machines::MachinePtr> WarmPools::take_surplus_locked() {
  std::vector<machines::MachinePtr> surplus = std::exchange(discarded_, {});
  const auto take_if_ended = [&](const machines::MachinePtr& machine) {
    if (!machine->has_ended()) return false;
    surplus.push_back(machine);
    return true;
  };
  // The newest pool gives way first.
  for (const PoolPtr& pool : std::list(pools_.rbegin(), pools_.rend())) {
    std::erase_if(pool->demand, [](Deadline until) { return until < Steady::now(); });
    std::erase_if(pool->ready, take_if_ended);
    std::erase_if(pool->spare, take_if_ended);
    if (!pool->spare.empty() && (stopping_ || !capacity_.check_spare(0, machines::Capacity::Spare::keep)))
      move_all(pool->spare, surplus);
    const bool is_released = pool->source && pool->source->record().released;
    if (pool->is_of_snapshot && (is_released || pool->demand.empty())) {
      move_all(pool->ready, surplus);
      pool->demand.clear();
      if (pool->ready_coming == 0) pools_.remove(pool);
      continue;
    }
    while (!pool->ready.empty() &&
           (stopping_ || pool->ready.size() > pool->wanted() ||
            !capacity_.check_spare(waiting_memory_locked(*pool), machines::Capacity::Spare::keep))) {
      surplus.push_back(std::move(pool->ready.back()));
      pool->ready.pop_back();
    }
    if (pool->ready.empty() && is_released) pool->source.reset();
  }
  return surplus;
}

WarmPools::PoolPtr WarmPools::neediest_locked() {
  const auto supply = [](const PoolPtr& pool) { return pool->ready.size() + pool->ready_coming; };
  PoolPtr neediest;
  for (const PoolPtr& pool : pools_) {
    if (supply(pool) >= pool->wanted() || Steady::now() < pool->next_try || !has_free_hand_locked(*pool))
      continue;
    const uint64_t memory_mib = pool->status.settings.resources.memory_mib;
    // Unlike a template, a sandbox may have used all of its memory.
    const Status room =
        capacity_.check_spare(waiting_memory_locked(*pool) + memory_mib, machines::Capacity::Spare::add,
                              pool->is_of_snapshot ? (pool->ready_coming + 1) * memory_mib : 0);
    if (!room) {
      pool->status.problem = room.error().message;
    } else if (!neediest || supply(pool) < supply(neediest)) {
      neediest = pool;
    }
  }
  return neediest;
}

WarmPools::PoolPtr WarmPools::short_of_spares_locked() {
  for (const PoolPtr& pool : pools_) {
    if (pool->spare.size() + pool->spare_coming >= pool->wanted_spare() ||
        Steady::now() < pool->next_spare_try || !has_free_hand_locked(*pool))
      continue;
    const Status room = capacity_.check_spare(0, machines::Capacity::Spare::add);
    if (room) return pool;
    pool->status.problem = room.error().message;
  }
  return nullptr;
}

Result<WarmPools::Filling> WarmPools::make_spare(const WarmPoolSettings& settings) {
  const machines::MachinePtr slot = TRY(machines_.make_slot(settings.resources));
  TRY(slot->open_exit());
  return Filling{.machine = slot};
}

Result<WarmPools::Filling> WarmPools::make_ready(const WarmPoolSettings& settings,
                                                 snapshots::SnapshotRef source) {
  std::optional<templates::Template> image;
  if (!source) {
    image = TRY(templates_.resolve(settings.template_name, settings.tenant));
    source = TRY(templates_.snapshot(*image, settings.resources));
  }
  const machines::MachinePtr machine =
      TRY(machines_.restore(TRY(snapshots_.files(source)), settings.resources, nullptr));
  // A sandbox's own programs must not see a rehearsal.
  if (image) {
    TRY(rehearse(*machine, image->origin));
  } else {
    wake_agent(*machine);
  }
  // Of a built-in that starts nothing, only the agent is there, and it sleeps. Any other image's own shell
  // may have left programs behind.
  const bool is_paused = !image || !image->disk_snapshot_id.empty() || !image->startup.command.empty();
  if (is_paused) TRY(machine->vm().pause());
  TRY(machine->open_exit());
  TRY(machine->make_durable());
  return Filling{.machine = machine, .source = std::move(source), .is_paused = is_paused};
}

void WarmPools::fill(const PoolPtr& pool, Stock stock) {
  const bool is_spare = stock == Stock::spare;
  std::unique_lock lock(mutex_);
  const WarmPoolSettings settings = pool->status.settings;
  const uint64_t emptyings = pool->emptyings;
  snapshots::SnapshotRef fixed_source = pool->is_of_snapshot ? pool->source : nullptr;
  lock.unlock();
  const Result<Filling> made =
      is_spare ? make_spare(settings) : make_ready(settings, std::move(fixed_source));
  log::if_failed(made, "fill the warm pool of ", settings.template_name);

  lock.lock();
  const bool is_wanted =
      !stopping_ && find_locked(settings) == pool && (is_spare || pool->emptyings == emptyings);
  if (made && !is_wanted) {
    lock.unlock();
    made->machine->destroy();
    lock.lock();
  }
  --(is_spare ? pool->spare_coming : pool->ready_coming);
  changed_.notify_all();
  if (!made) {
    pool->status.problem = made.error().message;
    (is_spare ? pool->next_spare_try : pool->next_try) = after(kRefillRetryTime);
    return;
  }
  if (!is_wanted) return;
  if (!is_spare) {
    if (std::exchange(pool->status.snapshot_id, made->source->id()) != made->source->id())
      move_all(pool->ready, discarded_);
    pool->source = made->source;
    pool->waits_paused = made->is_paused;
  }
  (is_spare ? pool->spare : pool->ready).push_back(made->machine);
  if (!is_spare || pool->ready.size() >= pool->wanted()) pool->status.problem.reset();
}

// Gives whether anything was lacking.
bool WarmPools::begin_filling_locked() {
  PoolPtr pool = neediest_locked();
  const Stock stock = pool ? Stock::ready : Stock::spare;
  if (!pool) pool = short_of_spares_locked();
  if (!pool || !filler_.spawn([this, pool, stock] { fill(pool, stock); })) return false;
  ++(stock == Stock::spare ? pool->spare_coming : pool->ready_coming);
  return true;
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
    if (const PoolPtr pool = find_locked(status.settings)) move_all(pool->ready, discarded_);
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
    if (!begin_filling_locked()) changed_.wait_for(lock, kReviewPeriod);
  }
}

}  // namespace space::sandboxes
