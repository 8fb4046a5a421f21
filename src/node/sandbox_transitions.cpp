// Create, pause, suspend, wake, stop and remove.
#include "base/log.h"
#include "node/admission.h"
#include "node/build_commands.h"
#include "node/crash_point.h"
#include "node/metrics.h"
#include "node/restore.h"
#include "node/sandbox.h"
#include "node/warm_pools.h"

namespace space::node {
namespace {

std::string_view kind_of_start(const SandboxRecord& record) {
  if (record.state == State::creating) return record.forked_from ? "fork" : "create";
  return record.machine_id.empty() ? "wake" : "rollback";
}

// A built-in template's server lives in memory. The guest may have broken it, which harms only the guest.
Status restart_built_in(const TemplateCatalog& templates, const Origin& origin, Machine& machine) {
  constexpr uint32_t kPatienceSeconds = 180;
  Result<Template> image = templates.resolve(origin.template_name);
  if (!image || !image->disk_snapshot_id.empty() || image->startup.command.empty()) return {};
  image->startup.timeout_seconds = kPatienceSeconds;
  return start_up(machine, image->startup, [](std::string_view) {});
}

}  // namespace

Status Sandbox::run_from(const SnapshotRef& snapshot, Capacity::Reservation reservation, const Edit& edit) {
  TRY(services_.admission.check_start(tenant_));
  const SnapshotRecord saved = snapshot->record();
  const SandboxRecord before = record();
  const Origin& origin = before.origin;
  const bool fits_memory = saved.fingerprint == services_.machines.runtime().fingerprint() &&
                           saved.origin.resources == origin.resources;
  const WarmPools::Precedence precedence = services_.warm_pools.take_precedence();
  Metrics::Stopwatch stopwatch(services_.metrics, kind_of_start(before));
  if (!reservation) {
    reservation = TRY(services_.capacity.admit(origin.resources.memory_mib));
    stopwatch.lap("admit");
  }
  MachinePtr machine = fits_memory ? services_.warm_pools.claim(*snapshot) : nullptr;
  if (machine) {
    machine->hold(std::move(reservation));
    stopwatch.lap("claim");
  } else {
    const vmm::SnapshotFiles files = TRY(services_.snapshots.files(snapshot));
    stopwatch.lap("fetch");
    crash_point("run.fetched");
    const auto restoring = before.state == State::creating ? Restoring::new_sandbox : Restoring::same_sandbox;
    machine = TRY(fits_memory ? restore_machine(services_, saved, files, reservation, restoring)
                              : services_.machines.boot(files.disk(), services_.templates.kernel(),
                                                        origin.resources, reservation));
    stopwatch.lap(fits_memory ? "restore" : "boot");
  }
  crash_point("run.started");
  Status connected;
  {
    // The host sets up the network while the guest is busy with its greeting.
    const std::jthread connecting([&] { connected = machine->connect(tenant_, id_); });
    TRY(machine->greet(id_, origin));
    stopwatch.lap("greet");
  }
  TRY(connected);
  stopwatch.lap("network");
  if (!fits_memory) log::if_failed(restart_built_in(services_.templates, origin, *machine), id_);
  crash_point("run.greeted");
  TRY(commit_machine(machine, snapshot, [&](SandboxRecord& record) {
    record.state = State::running;
    record.end_reason.reset();
    record.failure_message.reset();
    record.come_back = ComeBack::no;
    record.last_use.note(Activity::command, now());
    if (saved.fingerprint && !fits_memory) {
      record.recovery = {.at = now(),
                         .cause = concat("its memory was saved with another size, runtime or host (",
                                         saved.fingerprint->runtime, " ", saved.fingerprint->vmm_version,
                                         "), so it booted from its disk"),
                         .snapshot_id = saved.id};
    }
    if (edit) edit(record);
  }));
  stopwatch.lap("commit");
  crash_point("run.committed");
  const std::scoped_lock lock(mutex_);
  environment_is_stale_ = record_.origin.env != origin.env;
  return {};
}

Status Sandbox::create(const Turn& turn, const std::function<Result<SnapshotRef>()>& source,
                       const Capacity::Reservation& reservation) {
  turn.wait();
  Metrics::Stopwatch stopwatch(services_.metrics, kind_of_start(record()));
  const Result<SnapshotRef> from = source();
  stopwatch.lap("template");
  Status created = from ? run_from(*from, reservation) : Failure(from.error());
  if (created) return created;
  if (commit([&](SandboxRecord& record) { record.failure_message = created.error().message; })) {
    if (begin_removal(EndReason::create_failed)) log::if_failed(finish_removal(turn), id_);
  }
  return created;
}

Status Sandbox::pause(const Turn& turn, Duration sync_time) {
  turn.wait();
  if (state() == State::paused) return {};
  const MachinePtr running = machine();
  if (!running || state() != State::running) return wrong_state("pause");
  return transition(State::pausing, [&]() -> Status {
    // A frozen guest cannot sync, and may yet be suspended or stopped.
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
  if (record().come_back == ComeBack::no) return {};
  return commit([](SandboxRecord& record) { record.come_back = ComeBack::no; });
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
      if (is_stale) log::if_failed(held->greet(id_, record().origin), id_, ": renew its variables");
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
  if (Status written = commit_locked(mark, Survives::server_crash); !written) {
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
