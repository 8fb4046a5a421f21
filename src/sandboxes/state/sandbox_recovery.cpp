// What follows the end of a sandbox's VM. Its disk is the truth: nothing goes back in time unless the user
// chose that, or the disk is gone.
#include "base/log.h"
#include "sandboxes/state/record.h"
#include "sandboxes/state/sandbox.h"

namespace space::sandboxes {
namespace {

// A guest that keeps crashing is left failed, and not started for ever.
constexpr size_t kCrashesAllowed = 3;
constexpr Duration kCrashWindow = 5min;

bool is_lack_of_room(const Error& error) {
  return error.code == Code::no_capacity || error.code == Code::disk_full;
}

}  // namespace

Status Sandbox::recover(const Turn& turn) {
  turn.wait();
  std::unique_lock lock(mutex_);
  const machines::MachinePtr dead = machine_;
  if (!dead || !dead->has_ended() || record_.state == State::deleting) return {};
  lock.unlock();

  const machines::Machine::Ending ending = dead->ending();
  const bool crashed = ending.kind == runtime::EndKind::crash;
  if (crashed) log::warning(id_, " lost its VM: ", ending.cause);
  Status recovered = transit(Transition::recover, [&]() -> Status {
    TRY(dead->kill());
    if (!dead->runtime().has_disk(dead->spec().folder)) return go_on_after(ending, nullptr, std::nullopt);
    // As found, before a boot replays its journal.
    const snapshots::SnapshotRef disk = TRY(save_disk(
        dead->spec().folder, crashed ? snapshots::SnapshotCause::crash : snapshots::SnapshotCause::stop));
    Status done = go_on_after(ending, disk, dead->runtime().lost_writes(dead->spec().folder));
    // The dead machine still has the disk, for the next try.
    if (!done) log::if_failed(means_.snapshots.release(disk), id_);
    return done;
  });
  if (!recovered) {
    lock.lock();
    stuck_ = concat(ending.cause, "; then ", recovered.error().message);
    changed_.notify_all();
    return recovered;
  }
  if (crashed) crashes_.push_back(now());
  log::if_failed(thin_snapshots(), id_);
  return {};
}

Status Sandbox::check_recovered() const {
  const std::scoped_lock lock(mutex_);
  if (!machine_ || machine_->has_vm()) return {};
  return fail(Code::conflict, "sandbox ", id_, " lost its VM, and has not yet been recovered");
}

Timestamp Sandbox::whole_until() const {
  const std::scoped_lock lock(mutex_);
  return head_ ? std::max(head_->record().created_at, record_.created_at) : record_.created_at;
}

Status Sandbox::go_on_after(const machines::Machine::Ending& ending, const snapshots::SnapshotRef& disk,
                            const std::optional<runtime::LostWrites>& lost_writes) {
  const bool crashed = ending.kind == runtime::EndKind::crash;
  std::erase_if(crashes_, [](Timestamp at) { return now() - at > kCrashWindow; });
  const bool may_run = crashed ? crashes_.size() < kCrashesAllowed : ending.kind == runtime::EndKind::reboot;
  const std::string cause = concat(ending.cause, disk ? "" : ", and its disk is gone");
  const auto say_so = [&](const snapshots::SnapshotRef& from) -> Edit {
    Recovery recovery{.cause = cause, .snapshot_id = from->id()};
    if (from == disk && lost_writes) {
      recovery.cause += concat(", and ", lost_writes->cause);
      recovery.files_lost_since = lost_writes->since.value_or(whole_until());
    } else if (from != disk) {
      recovery.memory_restored = from->record().fingerprint.has_value();
      recovery.files_lost_since = from->record().created_at;
    }
    return [recovery](SandboxRecord& record) { note_recovery(record, recovery); };
  };
  const auto reserve = [&] { return means_.capacity.account(record().origin.resources.memory_mib); };

  // To start from the template would pass off a blank sandbox as this one.
  snapshots::SnapshotRef last = head();
  if (last && last->record().cause == snapshots::SnapshotCause::of_template) last = nullptr;
  if (may_run && crashed && disk && last && record().recover_from == RecoverFrom::snapshot &&
      means_.starter.check_memory(record(), last->record())) {
    TRY(means_.snapshots.keep(disk));  // It alone has the writes since then.
    const Status restored = run_from(last, reserve(), say_so(last), Starter::WithoutMemory::fail);
    if (restored) return {};
    log::if_failed(restored, "restore ", id_);
  }

  const snapshots::SnapshotRef from = disk ? disk : last;
  Status started = fail(Code::internal, cause);
  if (may_run && from) {
    started = context(run_from(from, reserve(), say_so(from)), cause, "; then it did not start");
    if (started) return {};
    log::if_failed(started, id_);
  }

  // From here the snapshot is all that there is of it.
  if (from) TRY(means_.snapshots.make_durable(from));
  return commit_machine(nullptr, from, [&](SandboxRecord& record) {
    if (from) say_so(from)(record);
    if (disk && ending.kind == runtime::EndKind::power_off) {
      record.state = State::stopped;
      record.end_reason = EndReason::powered_off;
    } else if (is_lack_of_room(started.error())) {
      record.state = from->record().fingerprint ? State::suspended : State::stopped;
      record.come_back = ComeBack::in_any_way;
    } else {
      record.state = State::failed;
      record.end_reason = EndReason::runtime_failure;
      record.failure_message = started.error().message;
    }
  });
}

std::optional<Recovery> Sandbox::recovery() const {
  const std::scoped_lock lock(mutex_);
  return record_.recovery;
}

std::optional<Recovery> Sandbox::tell_recovery() {
  const std::scoped_lock lock(mutex_);
  std::optional<Recovery> latest = record_.recovery;
  if (latest && latest->is_untold) {
    record_.recovery->is_untold = false;
    // The next look saves it. A server that dies first only tells it twice.
    ledger_is_in_doubt_ = true;
  }
  return latest;
}

}  // namespace space::sandboxes
