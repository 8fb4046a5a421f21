// Taking snapshots of a sandbox, and going back to one.
#include "base/log.h"
#include "node/crash_point.h"
#include "node/retention.h"
#include "node/sandbox.h"

namespace space::node {
namespace {

// How often a guest is asked for ended commands, if it has a snapshot after each.
constexpr Duration kCommandLookPeriod = 2s;

}  // namespace

SnapshotRecord Sandbox::describe_snapshot(SnapshotCause cause) const {
  const std::scoped_lock lock(mutex_);
  return {.tenant = tenant_,
          .sandbox_id = id_,
          .parent_id = record_.snapshot_id,
          .cause = cause,
          .origin = record_.origin,
          .startup = record_.startup,
          .confinement = Confinement::of(record_),
          .guest_digest = head_ && head_->record().fingerprint ? head_->record().guest_digest
                                                               : services_.templates.guest_digest()};
}

Result<SnapshotRef> Sandbox::capture(Machine& machine, SnapshotCause cause, vmm::AfterCapture then) {
  SnapshotRecord description = describe_snapshot(cause);
  description.fingerprint = machine.fingerprint();
  return services_.snapshots.add(std::move(description), [&](const vmm::SnapshotFiles& files) {
    return machine.vm().capture(files, then);
  });
}

Result<SnapshotRef> Sandbox::save_disk(const fs::path& disk, SnapshotCause cause) {
  return services_.snapshots.add(
      describe_snapshot(cause), [&](const vmm::SnapshotFiles& files) { return reflink(disk, files.disk()); });
}

Result<SnapshotRef> Sandbox::snapshot(const Turn& turn, SnapshotCause cause) {
  turn.wait();
  const State present = state();
  const MachinePtr held = machine();
  SnapshotRef taken;
  if (held && present == State::running) {
    held->sync();
    Result<SnapshotRef> captured = capture(*held, cause, vmm::AfterCapture::run);
    held->set_clock();
    taken = TRY(std::move(captured));
  } else if (held && present == State::paused) {
    taken = TRY(capture(*held, cause, vmm::AfterCapture::stay_paused));
  } else if (SnapshotRef last = head(); last && !held && present != State::deleting) {
    if (cause != SnapshotCause::checkpoint) return last;
    // A checkpoint has a label and a life of its own, so it is a copy.
    const vmm::SnapshotFiles source = TRY(services_.snapshots.files(last));
    SnapshotRecord description = describe_snapshot(cause);
    description.fingerprint = last->record().fingerprint;
    description.origin = last->record().origin;
    taken =
        TRY(services_.snapshots.add(std::move(description), [&](const vmm::SnapshotFiles& files) -> Status {
          for (const std::string& name : TRY(list_folder(source.folder))) {
            TRY(reflink(source.folder / name, files.folder / name));
          }
          return {};
        }));
    return taken;
  } else {
    return wrong_state("snapshot");
  }
  crash_point("snapshot.captured");
  {
    const std::scoped_lock lock(mutex_);
    TRY(commit_locked([&](SandboxRecord& record) { record.snapshot_id = taken->id(); },
                      Survives::server_crash));
    head_ = taken;
  }
  log::if_failed(thin_snapshots(), id_);
  return taken;
}

Result<SnapshotRef> Sandbox::checkpoint(Turn& turn, const std::optional<std::string>& label,
                                        bool with_memory) {
  SnapshotRef taken = TRY(snapshot(turn, with_memory ? SnapshotCause::checkpoint : SnapshotCause::rolling));
  // A lost node's sandbox goes back along its own line, and a disk alone is beside that.
  if (!with_memory && services_.shared != nullptr) TRY(services_.snapshots.make_durable(taken));
  if (!with_memory)
    taken = TRY(save_disk(TRY(services_.snapshots.files(taken)).disk(), SnapshotCause::checkpoint));
  turn.leave();
  Snapshots& snapshots = services_.snapshots;
  if (Status stored = snapshots.make_durable(taken); !stored) {
    log::if_failed(snapshots.release(taken), id_);
    return Failure(stored.error());
  }
  if (!label) return taken;
  const Turn labelling = take_turn();
  labelling.wait();
  if (state() == State::deleting || state() == State::deleted) return wrong_state("checkpoint");
  const auto holders = TRY(own_snapshots([&](const SnapshotRecord& other) { return other.label == label; }));
  TRY(snapshots.set_label(taken, label));
  for (const SnapshotRef& holder : holders) TRY(snapshots.set_label(holder, std::nullopt));
  return taken;
}

Status Sandbox::roll_back(const Turn& turn, const SnapshotRef& to) {
  turn.wait();
  const SandboxRecord before = record();
  if (to->record().origin.resources.disk_mib != before.origin.resources.disk_mib) {
    return fail(Code::failed_precondition, "snapshot ", to->id(), " has a disk of another size");
  }
  const MachinePtr old = machine();
  return transition(State::restoring, [&]() -> Status {
    // The old VM is kept, frozen, until the new one answers, so a failure loses nothing.
    if (old) TRY(old->vm().pause());
    Status rolled = run_from(to, old ? old->reservation() : nullptr);
    if (!old) return rolled;
    if (rolled) {
      old->agent().disconnect();
      log::if_failed(services_.tasks.spawn([old] { old->destroy(); }), id_);
    } else if (before.state == State::running) {
      log::if_failed(old->thaw(), id_);
    }
    return rolled;
  });
}

Status Sandbox::take_rolling_snapshot(const Turn& turn) {
  turn.wait();
  std::unique_lock lock(mutex_);
  const RollingPolicy policy = record_.rolling;
  if (record_.state != State::running || !policy.enabled) return {};
  next_rolling_ = now() + (policy.after_each_command ? kCommandLookPeriod : policy.interval);
  const Timestamp last =
      head_ ? std::max(head_->record().created_at, record_.created_at) : record_.created_at;
  const MachinePtr running = machine_;
  lock.unlock();

  if (policy.after_each_command && now() < last + policy.interval) {
    // Only the agent knows of the commands that nobody waits for.
    const auto processes = TRY(running->agent().call(protocol::ListProcesses{.include_ended = true}));
    const auto ended_since = [&](const protocol::Process& process) {
      return process.exit && process.exit->at >= last;
    };
    if (std::ranges::none_of(processes, ended_since)) return {};
  }
  TRY(snapshot(turn, SnapshotCause::rolling));
  return {};
}

Result<std::vector<SnapshotRef>> Sandbox::own_snapshots(const Snapshots::Wanted& wanted) {
  return services_.snapshots.query(SnapshotScope::of(SnapshotScope::By::sandbox, id_), wanted);
}

Status Sandbox::thin_snapshots() {
  const std::vector<SnapshotRef> automatic = TRY(own_snapshots([](const SnapshotRecord& snapshot) {
    return snapshot.cause != SnapshotCause::checkpoint && !snapshot.kept && !snapshot.released;
  }));
  std::vector<Timestamp> taken;
  taken.reserve(automatic.size());
  for (const SnapshotRef& snapshot : automatic) taken.push_back(snapshot->record().created_at);
  for (const size_t index : thin_out(taken, now())) TRY(services_.snapshots.release(automatic[index]));
  return {};
}

}  // namespace space::node
