// A sandbox's record, and access to it while it runs.
#include "node/sandbox.h"

#include "base/log.h"
#include "node/admission.h"
#include "node/disk_guard.h"
#include "node/lease.h"

namespace space::node {
namespace {

constexpr Duration kComingUpTime = 5min;

bool is_coming_up(State state) {
  return state == State::creating || state == State::starting || state == State::resuming ||
         state == State::restoring;
}

bool is_asleep(State state) {
  return state == State::pausing || state == State::paused || state == State::suspending ||
         state == State::suspended;
}

Failure not_running(const SandboxRecord& record) {
  const std::string state(enum_name(record.state));
  Error error{.code = Code::conflict,
              .message = concat("sandbox ", record.id, " is ", state),
              .details = {{"reason", "sandbox_not_running"}, {"state", state}, {"sandbox_id", record.id}}};
  if (record.end_reason) error.message += concat(" (", enum_name(*record.end_reason), ")");
  if (record.failure_message) error.message += concat(": ", *record.failure_message);
  return Failure(std::move(error));
}

}  // namespace

Sandbox::Use::~Use() {
  if (!sandbox_) return;
  const std::scoped_lock lock(sandbox_->mutex_);
  --sandbox_->uses_[activity_];
  sandbox_->record_.last_use.note(activity_, now());
}

Sandbox::Sandbox(const Services& services, SandboxRecord record)
    : services_(services), id_(record.id), tenant_(record.tenant), record_(std::move(record)) {}

SandboxRecord Sandbox::record() const {
  const std::scoped_lock lock(mutex_);
  return record_;
}

State Sandbox::state() const {
  const std::scoped_lock lock(mutex_);
  return record_.state;
}

MachinePtr Sandbox::machine() const {
  const std::scoped_lock lock(mutex_);
  return machine_ && machine_->has_vm() ? machine_ : nullptr;
}

Result<MachinePtr> Sandbox::observe() const {
  const std::scoped_lock lock(mutex_);
  if (record_.state != State::running) return not_running(record_);
  if (record_.held) return DiskGuard::refusal(id_);
  return machine_;
}

SnapshotRef Sandbox::head() const {
  const std::scoped_lock lock(mutex_);
  return head_;
}

Result<SandboxRecord> Sandbox::update(const std::function<Status(SandboxRecord&)>& edit, Survives what) {
  const std::scoped_lock lock(mutex_);
  SandboxRecord edited = record_;
  TRY(edit(edited));
  TRY(commit_locked([&](SandboxRecord& record) { record = edited; }, what));
  next_rolling_ = std::min(next_rolling_, now() + record_.rolling.interval);
  return record_;
}

void Sandbox::renew_environment(bool has_new_variables) {
  std::unique_lock lock(mutex_);
  environment_is_stale_ = record_.state != State::running;
  if (environment_is_stale_) return;
  const MachinePtr running = machine_;
  const Origin origin = record_.origin;
  const bool opens_tls = record_.network.may_open_tls();
  lock.unlock();
  log::if_failed(running->set_environment(id_, origin, opens_tls, has_new_variables), id_,
                 ": renew its variables");
}

Failure Sandbox::not_here_locked() const {
  const bool has_left = services_.shared != nullptr && record_.node_id.empty();
  return fail(Code::unavailable,
              has_left ? "the sandbox has moved to another node" : "the server is stopping");
}

Status Sandbox::commit_locked(const Edit& edit, Survives what) {
  if (abandoned_) return not_here_locked();
  if (record_.state == State::deleting || record_.state == State::deleted) return not_running(record_);
  SandboxRecord edited = record_;
  edit(edited);
  edited.updated_at = now();
  follow_with_lease(record_, edited);
  TRY(services_.admission.admit(edited));
  Status saved = services_.ledger.save(edited, what);
  ledger_is_in_doubt_ = !saved && (ledger_is_in_doubt_ || saved.error().code == Code::unavailable);
  if (!saved) {
    services_.admission.account(record_);
    return saved;
  }
  record_ = std::move(edited);
  changed_.notify_all();
  return {};
}

Status Sandbox::commit(const Edit& edit, Survives what) {
  const std::scoped_lock lock(mutex_);
  return commit_locked(edit, what);
}

Status Sandbox::enter(State state) {
  return commit([&](SandboxRecord& record) { record.state = state; });
}

Status Sandbox::commit_machine(MachinePtr machine, const SnapshotRef& head, const Edit& edit) {
  const std::scoped_lock lock(mutex_);
  const auto replace = [&](SandboxRecord& record) {
    record.machine_id = machine ? machine->id() : "";
    record.snapshot_id = head ? head->id() : "";
    if (machine) {
      record.runtime = machine->runtime().name();
      record.isolation = machine->runtime().isolation();
    }
    record.wakes_on_use = false;
    edit(record);
  };
  // A disk that no record names is removed at the next start, with all that its guest had synced.
  TRY(commit_locked(replace, Survives::host_crash));
  machine_ = std::move(machine);
  head_ = head;
  schedule_first_rolling_locked();
  return {};
}

// The first interval is cut short by up to half, by the id, which spreads a burst's snapshots.
void Sandbox::schedule_first_rolling_locked() {
  const auto percent = static_cast<int64_t>(100 - (std::hash<std::string>()(id_) % 50));
  next_rolling_ = now() + (record_.rolling.interval * percent / 100);
}

Status Sandbox::transition(State during, const std::function<Status()>& work) {
  const State before = state();
  TRY(enter(during));
  Status done = work();
  if (done) return done;
  const std::scoped_lock lock(mutex_);
  if (record_.state == State::deleting) return not_running(record_);
  if (record_.state == during) {
    // Even with a ledger that cannot be written: a restart takes `during` back in the same way.
    record_.state = before;
    changed_.notify_all();
    log::if_failed(commit_locked([](SandboxRecord&) {}, Survives::server_crash), id_);
  }
  return done;
}

Failure Sandbox::wrong_state(std::string_view action) const {
  return fail(Code::conflict, "cannot ", action, " a sandbox that is ", enum_name(state()));
}

Result<Sandbox::Use> Sandbox::use(Activity activity) {
  TRY(services_.admission.check_key(tenant_, Work::under_way));
  if (services_.disk_guard.holds_guests() && state() == State::running)
    TRY(services_.disk_guard.await_release(id_));
  const Deadline deadline = after(kComingUpTime);
  std::unique_lock lock(mutex_);
  while (true) {
    const bool settled = changed_.wait_until(lock, deadline, [&] {
      const bool recovering = record_.state == State::running && machine_->has_ended();
      return abandoned_ || !(is_coming_up(record_.state) || falling_asleep_ || recovering);
    });
    if (abandoned_) return not_here_locked();
    if (settled && record_.state == State::running) break;
    const bool wakes =
        can_come_back_locked() ||
        (is_asleep(record_.state) && (record_.wakes_on_use || record_.lifecycle.wakes_on(activity)));
    if (!settled || !wakes) return not_running(record_);
    lock.unlock();
    TRY(wake(take_turn()));
    lock.lock();
  }
  ++uses_[activity];
  record_.last_use.note(activity, now());
  return Use(shared_from_this(), machine_, activity);
}

Result<MachinePtr> Sandbox::await_running(Deadline deadline) {
  std::unique_lock lock(mutex_);
  const auto runs = [&] {
    return record_.state == State::running && !record_.held && !machine_->has_ended();
  };
  const auto has_ended = [&] {
    return record_.state != State::running && !is_coming_up(record_.state) && !is_asleep(record_.state);
  };
  changed_.wait_until(lock, deadline, [&] { return abandoned_ || runs() || has_ended(); });
  if (abandoned_) return not_here_locked();
  if (runs()) return machine_;
  if (has_ended()) return not_running(record_);
  return fail(Code::timed_out, "sandbox ", id_, " is ", enum_name(record_.state));
}

void Sandbox::note_command_ended() {
  {
    const std::scoped_lock lock(mutex_);
    record_.last_use.note(Activity::command, now());
    if (!record_.rolling.enabled || !record_.rolling.after_each_command) return;
    next_rolling_ = now();
  }
  tend(now());
}

void Sandbox::abandon() {
  const std::scoped_lock lock(mutex_);
  if (abandoned_) return;
  if (machine_) machine_->abandon();
  log::if_failed(services_.ledger.save(record_, Survives::server_crash), id_);
  abandoned_ = true;
  changed_.notify_all();
}

}  // namespace space::node
