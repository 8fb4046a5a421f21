// Pause, suspend, wake, stop and remove.
#include "base/log.h"
#include "node/admission.h"
#include "node/crash_point.h"
#include "node/disk_guard.h"
#include "node/sandbox.h"

namespace space::node {

Status Sandbox::pause(const Turn& turn, Duration sync_time) {
  turn.wait();
  if (state() == State::paused) return {};
  const MachinePtr running = machine();
  if (!running || state() != State::running) return wrong_state("pause");
  return transition(State::pausing, [&]() -> Status {
    // A frozen guest cannot sync, and may yet be suspended or stopped.
    if (!services_.disk_guard.holds_guests())
      log::if_failed(running->agent().call(protocol::Sync{}, after(sync_time)), id_, ": sync the disk");
    TRY(running->vm().pause());
    Status paused = enter(State::paused);
    if (!paused) log::if_failed(running->thaw(), id_);
    return paused;
  });
}

Status Sandbox::put_away(State state, const SnapshotRef& snapshot, std::optional<EndReason> reason) {
  crash_point("put_away.captured");
  if (Status stored = services_.snapshots.make_durable(snapshot); !stored) {
    log::if_failed(services_.snapshots.release(snapshot), id_);
    return stored;
  }
  crash_point("put_away.stored");
  const MachinePtr old = machine();
  TRY(commit_machine(nullptr, snapshot, [&](SandboxRecord& record) {
    record.state = state;
    record.end_reason = reason;
    record.come_back = come_back_after_sleep_;
  }));
  crash_point("put_away.committed");
  if (old) old->destroy();
  log::if_failed(thin_snapshots(), id_);
  return {};
}

Status Sandbox::stay_asleep() {
  if (record().come_back == ComeBack::no && !record().wakes_on_use) return {};
  return commit([](SandboxRecord& record) {
    record.come_back = ComeBack::no;
    record.wakes_on_use = false;
  });
}

Status Sandbox::suspend(const Turn& turn) {
  turn.wait();
  const State before = state();
  if (before == State::suspended) return stay_asleep();
  const MachinePtr held = machine();
  if (!held || (before != State::running && before != State::paused)) return wrong_state("suspend");
  return transition(State::suspending, [&]() -> Status {
    if (before == State::running) held->sync();
    // One that could not be recorded has left the VM frozen too.
    const Result<SnapshotRef> saved = capture(*held, SnapshotCause::suspend, vmm::AfterCapture::stay_paused);
    Status suspended = saved ? put_away(State::suspended, *saved, std::nullopt) : Failure(saved.error());
    if (!suspended && before == State::running) log::if_failed(held->thaw(), id_);
    return suspended;
  });
}

Status Sandbox::stop(const Turn& turn, EndReason reason) {
  turn.wait();
  const State before = state();
  if (before == State::stopped) return stay_asleep();
  const MachinePtr held = machine();
  if (!held && !head()) return wrong_state("stop");
  return transition(State::stopping, [&]() -> Status {
    if (held && before == State::running && reason != EndReason::killed) {
      TRY(services_.disk_guard.await_release(id_));
      TRY(context(held->agent().call(protocol::Sync{}),
                  "the guest did not sync, so only a kill can stop it"));
    }
    if (held) TRY(held->vm().pause());
    Status stopped = [&]() -> Status {
      const fs::path disk = held ? held->spec().disk() : TRY(services_.snapshots.files(head())).disk();
      return put_away(State::stopped, TRY(save_disk(disk, SnapshotCause::stop)), reason);
    }();
    if (!stopped && before == State::running && held) log::if_failed(held->thaw(), id_);
    return stopped;
  });
}

Status Sandbox::wake(const Turn& turn) {
  turn.wait();
  const State before = state();
  if (before == State::running) return {};
  TRY(services_.admission.check_start(tenant_));
  if (const MachinePtr held = machine(); held && before == State::paused) {
    return transition(State::resuming, [&]() -> Status {
      TRY(held->thaw());
      std::unique_lock lock(mutex_);
      const bool is_stale = std::exchange(environment_is_stale_, false);
      lock.unlock();
      if (is_stale) {
        const SandboxRecord latest = record();
        log::if_failed(held->set_environment(id_, latest.origin, latest.network.may_open_tls()), id_,
                       ": renew its variables");
      }
      Status woken = commit([](SandboxRecord& record) {
        record.state = State::running;
        record.last_use.note(Activity::command, now());
      });
      // It is on record as paused still. One that is being deleted is about to be killed.
      if (!woken && state() != State::deleting) log::if_failed(held->vm().pause(), id_);
      return woken;
    });
  }
  if (before != State::suspended && before != State::stopped && before != State::failed)
    return wrong_state("wake");
  const SnapshotRef from = head();
  if (!from) return fail(Code::failed_precondition, "nothing is left of sandbox ", id_, " to start from");
  return transition(before == State::suspended ? State::restoring : State::starting,
                    [&] { return run_from(from, nullptr); });
}

Status Sandbox::begin_removal(EndReason reason) {
  const std::scoped_lock lock(mutex_);
  if (record_.state == State::deleting || record_.state == State::deleted) return {};
  const auto mark = [&](SandboxRecord& record) {
    record.state = State::deleting;
    record.end_reason = reason;
  };
  // A full disk must not stand in the way of the one thing that frees it.
  if (Status written = commit_locked(mark, Survives::host_crash); !written) {
    if (abandoned_) return written;
    mark(record_);
    services_.admission.account(record_);
    changed_.notify_all();
  }
  if (machine_) machine_->agent().disconnect();
  return {};
}

Status Sandbox::finish_removal(const Turn& turn) {
  std::unique_lock lock(mutex_);
  const MachinePtr held = machine_;
  lock.unlock();
  if (held) TRY(held->kill());
  turn.wait();
  if (held) held->destroy();

  for (const SnapshotRef& snapshot :
       TRY(own_snapshots([](const SnapshotRecord& each) { return !each.label; }))) {
    TRY(services_.snapshots.release(snapshot));
  }

  lock.lock();
  SandboxRecord ended = record_;
  ended.state = State::deleted;
  ended.machine_id.clear();
  ended.snapshot_id.clear();
  ended.origin.env.clear();
  ended.updated_at = now();
  TRY(services_.ledger.save(ended, Survives::server_crash));
  record_ = std::move(ended);
  machine_.reset();
  head_.reset();
  changed_.notify_all();
  return {};
}

}  // namespace space::node
