// What happens to a sandbox unasked: adoption, its ttl, idle actions and rolling snapshots.
#include "base/log.h"
#include "base/undo.h"
#include "node/admission.h"
#include "node/disk_guard.h"
#include "node/lease.h"
#include "node/sandbox.h"

namespace space::node {
namespace {

constexpr Duration kRetryTime = 10s;
constexpr Duration kUseSavedEvery = 60s;
constexpr uint64_t kBusyPercent = 5;

// The state that a server's death in this one leaves a sandbox in.
State settled_state(const SandboxRecord& record, const SnapshotRef& head) {
  if (record.state == State::creating || record.state == State::deleting) return State::deleting;
  if (!record.machine_id.empty()) return record.state == State::paused ? State::paused : State::running;
  if (record.failure_message || !head) return State::failed;
  return record.state == State::stopped || !head->record().fingerprint ? State::stopped : State::suspended;
}

bool would_change(IdleAction action, State state) {
  switch (action) {
    case IdleAction::pause:
      return state == State::running;
    case IdleAction::suspend:
      return state == State::running || state == State::paused;
    case IdleAction::stop:
      return state == State::running || state == State::paused || state == State::suspended;
    case IdleAction::remove:
      return state != State::creating && state != State::deleting && state != State::deleted;
  }
  return false;
}

}  // namespace

Status Sandbox::adopt() {
  SandboxRecord found = record();
  const SnapshotRef last = services_.snapshots.find(found.snapshot_id);
  if (found.state == State::creating) {
    found.end_reason = EndReason::create_failed;
    found.failure_message = "the server stopped while creating it";
  }
  found.snapshot_id = last ? last->id() : "";
  if (services_.shared != nullptr) found.node_id = services_.shared->node_id();
  found.state = settled_state(found, last);

  MachinePtr held;
  if (!found.machine_id.empty()) {
    held = services_.machines.adopt(found, services_.capacity.account(found.origin.resources.memory_mib));
  }
  if (held && held->has_vm() && found.state != State::deleting) {
    log::if_failed(held->connect(tenant_, id_), "adopt ", id_);
    log::if_failed(found.state == State::paused ? held->vm().pause() : held->thaw(), "adopt ", id_);
  }

  const std::scoped_lock lock(mutex_);
  machine_ = held;
  head_ = last;
  record_ = found;
  services_.admission.account(record_);
  schedule_first_rolling_locked();
  Status saved = services_.ledger.save(record_, Survives::server_crash);
  ledger_is_in_doubt_ = !saved && saved.error().code == Code::unavailable;
  return saved;
}

void Sandbox::save_again_locked() {
  const Status saved = commit_locked([](SandboxRecord&) {}, Survives::server_crash);
  log::if_failed(saved, id_);
  if (!saved) next_chore_ = now() + kRetryTime;
  if (saved || services_.shared == nullptr || saved.error().code != Code::conflict || machine_) return;
  // It has become another node's, so it is gone from this one.
  abandoned_ = true;
  record_.state = State::deleted;
  services_.admission.forget(record_);
  changed_.notify_all();
}

void Sandbox::note_hold_locked() {
  const bool is_held = record_.state == State::running && services_.disk_guard.holds_guests();
  if (is_held == record_.held.has_value()) return;
  // Users are told even if the database cannot be.
  record_.held = is_held ? std::optional<std::string>(DiskGuard::kCause) : std::nullopt;
  changed_.notify_all();
  if (record_.state != State::deleting) save_again_locked();
}

std::optional<IdleAction> Sandbox::idle_action_locked(Timestamp at) const {
  LastUse last = record_.last_use;
  for (const auto& [activity, count] : uses_) {
    if (count > 0) last.note(activity, at);
  }
  const std::optional<IdleAction> action =
      std::max(record_.lifecycle.due(last, at), lease_action(record_, at));
  return action && would_change(*action, record_.state) ? action : std::nullopt;
}

void Sandbox::tend(Timestamp at) {
  std::unique_lock lock(mutex_);
  if (abandoned_ || record_.state == State::deleted) return;
  const bool is_over = (record_.ttl_expires_at && *record_.ttl_expires_at <= at) ||
                       lease_action(record_, at) == IdleAction::remove;
  if (record_.state != State::deleting && is_over) {
    lock.unlock();
    log::if_failed(begin_removal(EndReason::ttl), id_);
    lock.lock();
  }
  note_hold_locked();
  // Every chore needs the guest or the disk, and a recovery that failed for room would give the sandbox up.
  if (record_.held || chore_running_ || at < next_chore_) return;

  const bool has_vm = record_.state == State::running || record_.state == State::paused;
  if (record_.state == State::deleting) {
    start_chore_locked(&Sandbox::finish_removal, "remove");
  } else if (has_vm && machine_->has_ended()) {
    // Without the lease its next VM would be refused too, and it would be given up.
    if (services_.shared == nullptr || services_.shared->holds_lease())
      start_chore_locked(&Sandbox::recover, "recover");
  } else if (record_.state == State::running && environment_is_stale_) {
    start_chore_locked(&Sandbox::catch_up_on_environment, "renew its variables");
  } else if (can_come_back_locked()) {
    start_chore_locked(&Sandbox::come_back, "come back");
  } else if (idle_action_locked(at)) {
    start_chore_locked(&Sandbox::act_on_idleness, "act on idleness");
  } else if (record_.state == State::running && record_.rolling.enabled &&
             (next_rolling_ <= at || (record_.rolling.after_each_command &&
                                      next_rolling_ > at + limits::kShortestSnapshotInterval))) {
    start_chore_locked(&Sandbox::take_rolling_snapshot, "take a rolling snapshot");
  } else if (ledger_is_in_doubt_ || record_.last_use.access - record_.updated_at > kUseSavedEvery) {
    // The second, so that a server's crash does not make it look idle.
    save_again_locked();
  }
}

void Sandbox::start_chore_locked(Status (Sandbox::*chore)(const Turn&), std::string_view doing) {
  const Status started = services_.tasks.spawn([self = shared_from_this(), turn = take_turn(), chore, doing] {
    const Status done = (*self.*chore)(turn);
    const std::scoped_lock lock(self->mutex_);
    self->chore_running_ = false;
    const bool was_cut_short = self->record_.state == State::deleting && chore != &Sandbox::finish_removal;
    if (done || was_cut_short) return;
    log::if_failed(done, self->id_, ": ", doing);
    if (chore != &Sandbox::take_rolling_snapshot) self->next_chore_ = now() + kRetryTime;
  });
  log::if_failed(started, id_, ": ", doing);
  chore_running_ = started.has_value();
}

// They changed during a transition that had already greeted the guest, or that failed.
Status Sandbox::catch_up_on_environment(const Turn& turn) {
  turn.wait();
  std::unique_lock lock(mutex_);
  // An earlier turn may have made this needless.
  const bool is_stale = environment_is_stale_;
  lock.unlock();
  if (is_stale) renew_environment();
  return {};
}

void Sandbox::ask_guest_about_activity() {
  const MachinePtr running = machine();
  if (!running || state() != State::running) return;
  const Result<protocol::Usage> usage = running->agent().call(protocol::GetUsage{}, after(10s));
  const Timestamp at = now();
  const std::scoped_lock lock(mutex_);
  if (!usage) {
    // A guest too busy to answer is not idle.
    record_.last_use.note(Activity::command, at);
    return;
  }
  if (usage->running_commands > 0) {
    record_.last_use.note(Activity::command, at);
  } else if (usage->since_last_command) {
    record_.last_use.note(Activity::command,
                          at - std::clamp<Duration>(*usage->since_last_command, 0s, 365 * 24h));
  }
  const auto [sampled_at, sampled_usec] = std::exchange(cpu_sample_, {at, usage->cpu_usage_usec});
  const auto elapsed_usec =
      static_cast<uint64_t>((at - std::max(sampled_at, record_.created_at)).count()) * 1000;
  if (usage->cpu_usage_usec > sampled_usec + (elapsed_usec * kBusyPercent / 100)) record_.last_use.guest = at;
}

Status Sandbox::act_on_idleness(const Turn& turn) {
  turn.wait();
  ask_guest_about_activity();
  std::unique_lock lock(mutex_);
  const std::optional<IdleAction> action = idle_action_locked(now());
  if (!action) return {};
  // From here a new use waits, and then wakes it, so that none is cut off.
  falling_asleep_ = true;
  lock.unlock();
  const Undo admit_uses([&] {
    const std::scoped_lock relock(mutex_);
    falling_asleep_ = false;
    changed_.notify_all();
  });
  switch (*action) {
    case IdleAction::pause:
      return pause(turn);
    case IdleAction::suspend: {
      const SandboxRecord before = record();
      TRY(suspend(turn));
      if (before.state != State::running || before.lifecycle != Lifecycle::standard() || before.lease)
        return {};
      return commit([](SandboxRecord& record) { record.wakes_on_use = true; });
    }
    case IdleAction::stop: {
      const Status stopped = stop(turn, EndReason::idle);
      // A guest that will not sync must not outlast its lease, and a suspend needs no answer from it.
      return stopped || !lease_action(record(), now()) ? stopped : suspend(turn);
    }
    case IdleAction::remove:
      TRY(begin_removal(EndReason::idle));
      return finish_removal(turn);
  }
  return {};
}

}  // namespace space::node
