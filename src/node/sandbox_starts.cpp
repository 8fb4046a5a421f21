// Giving a sandbox a running VM: with a snapshot's memory wherever that can work, and else from its disk.
#include <semaphore>

#include "base/log.h"
#include "base/undo.h"
#include "node/admission.h"
#include "node/build_commands.h"
#include "node/crash_point.h"
#include "node/metrics.h"
#include "node/recovery.h"
#include "node/restore.h"
#include "node/sandbox.h"
#include "node/warm_pools.h"

namespace space::node {
namespace {

constexpr uint32_t kStartupPatienceSeconds = 180;
constexpr Duration kBootQueueTime = 10min;

std::string_view kind_of_start(const SandboxRecord& record) {
  if (record.state == State::creating) return record.forked_from ? "fork" : "create";
  return record.machine_id.empty() ? "wake" : "rollback";
}

// How a VMM, or the guest in it, fails on memory that does not suit this host. Lack of room is none of these.
bool may_be_rejection(const Error& error) {
  return error.code == Code::internal || error.code == Code::not_found || error.code == Code::unavailable;
}

// The start command lived in memory. The guest may have broken it, which harms only the guest.
Status run_start_command(const TemplateCatalog& templates, const SandboxRecord& record, Machine& machine) {
  std::optional<templates::Startup> startup = record.startup;
  if (!startup) {
    const Origin& origin = record.origin;
    const Result<Template> version =
        templates.resolve(concat(origin.template_name, '@', origin.template_digest), record.tenant);
    // Only the present version of a built-in is listed.
    const Result<Template> image = version ? version : templates.resolve(origin.template_name);
    if (image && (version || image->disk_snapshot_id.empty())) startup = image->startup;
  }
  if (!startup || startup->command.empty()) return {};
  startup->timeout_seconds = std::min(startup->timeout_seconds, kStartupPatienceSeconds);
  return start_up(machine, *startup, [](std::string_view) {});
}

// One start of one sandbox. Its machines are greeted, connected and on the host's disk.
class Start {
 public:
  Start(const Services& services, const SandboxRecord& record, const SnapshotRef& snapshot)
      : stopwatch(services.metrics, kind_of_start(record)),
        services_(services),
        record_(record),
        snapshot_(snapshot) {}

  Status reserve(Capacity::Reservation held) {
    reservation_ = std::move(held);
    if (reservation_) return {};
    reservation_ = TRY(services_.capacity.admit(record_.origin.resources.memory_mib));
    stopwatch.lap("admit");
    return {};
  }

  Result<MachinePtr> with_memory() {
    if (MachinePtr waiting = services_.warm_pools.claim(*snapshot_)) {
      waiting->hold(reservation_);
      stopwatch.lap("claim");
      return bring_up(std::move(waiting));
    }
    const vmm::SnapshotFiles files = TRY(fetch());
    const auto restoring =
        record_.state == State::creating ? Restoring::new_sandbox : Restoring::same_sandbox;
    MachinePtr machine = TRY(restore_machine(services_, snapshot_->record(), files, reservation_, restoring));
    stopwatch.lap("restore");
    return bring_up(std::move(machine));
  }

  Result<MachinePtr> from_disk() {
    MachinePtr machine = TRY(boot(TRY(fetch()).disk()));
    log::if_failed(run_start_command(services_.templates, record_, *machine), record_.id);
    return machine;
  }

  Result<vmm::SnapshotFiles> fetch() {
    vmm::SnapshotFiles files = TRY(services_.snapshots.files(snapshot_));
    stopwatch.lap("fetch");
    crash_point("run.fetched");
    return files;
  }

  Metrics::Stopwatch stopwatch;

 private:
  Result<MachinePtr> boot(const fs::path& disk) {
    // After a host's crash every sandbox boots, and all at once none would answer in time.
    static std::counting_semaphore<> places(std::ptrdiff_t{4} * std::thread::hardware_concurrency());
    const bool has_place = places.try_acquire_for(kBootQueueTime);
    const Undo leave([&] {
      if (has_place) places.release();
    });
    MachinePtr booted = TRY(
        services_.machines.boot(disk, services_.templates.kernel(), record_.origin.resources, reservation_));
    stopwatch.lap("boot");
    return bring_up(std::move(booted));
  }

  Result<MachinePtr> bring_up(MachinePtr machine) {
    crash_point("run.started");
    Status settled;
    {
      // The host does its part while the guest is busy with its greeting.
      const std::jthread settling([&] {
        settled = machine->connect(record_.tenant, record_.id);
        if (settled) settled = machine->make_durable();
      });
      TRY(machine->greet(record_.id, record_.origin, record_.network.may_open_tls()));
      stopwatch.lap("greet");
    }
    TRY(settled);
    stopwatch.lap("network");
    return machine;
  }

  const Services& services_;
  const SandboxRecord& record_;
  const SnapshotRef& snapshot_;
  Capacity::Reservation reservation_;
};

}  // namespace

Status Sandbox::check_memory(const SnapshotRecord& saved) const {
  if (!saved.fingerprint) return fail(Code::failed_precondition, "snapshot ", saved.id, " is a disk alone");
  if (saved.origin.resources != record().origin.resources)
    return fail(Code::failed_precondition, "its memory was saved when it had another size");
  return vmm::check_restorable(*saved.fingerprint, services_.machines.runtime().fingerprint());
}

Status Sandbox::run_from(const SnapshotRef& snapshot, Capacity::Reservation reservation, const Edit& edit,
                         WithoutMemory without_memory) {
  TRY(services_.admission.check_start(tenant_));
  const SnapshotRecord saved = snapshot->record();
  const SandboxRecord before = record();
  const WarmPools::Precedence precedence = services_.warm_pools.take_precedence();
  Start start(services_, before, snapshot);
  TRY(start.reserve(std::move(reservation)));

  MachinePtr machine;
  Status memory = check_memory(saved);
  if (memory && saved.fingerprint == services_.machines.runtime().fingerprint()) {
    machine = TRY(start.with_memory());
  } else if (memory) {
    // Only a try shows whether it suits this host. A store out of reach, or one mishap, must not cost it.
    TRY(start.fetch());
    Result<MachinePtr> restored = start.with_memory();
    if (!restored && may_be_rejection(restored.error())) restored = start.with_memory();
    if (restored || !may_be_rejection(restored.error())) {
      machine = TRY(std::move(restored));
    } else {
      memory = context(Status(Failure(restored.error())), "the host has changed, and its memory did not run");
    }
  }
  if (!machine && without_memory == WithoutMemory::fail) return memory;
  const bool loses_memory = !machine && saved.fingerprint;
  const bool keeps_snapshot = loses_memory && saved.sandbox_id == id_ && !saved.released;
  if (keeps_snapshot) TRY(services_.snapshots.keep(snapshot));
  if (!machine) machine = TRY(start.from_disk());
  crash_point("run.greeted");

  TRY(commit_machine(machine, snapshot, [&](SandboxRecord& record) {
    record.state = State::running;
    record.end_reason.reset();
    record.failure_message.reset();
    record.come_back = ComeBack::no;
    record.last_use.note(Activity::command, now());
    if (edit) edit(record);
    if (!loses_memory) return;
    note_recovery(record,
                  {.cause = concat(memory.error().message,
                                   keeps_snapshot ? concat("; ", saved.id, " keeps that memory") : ""),
                   .snapshot_id = saved.id});
  }));
  start.stopwatch.lap("commit");
  crash_point("run.committed");
  const std::scoped_lock lock(mutex_);
  environment_is_stale_ = record_.origin.env != before.origin.env ||
                          record_.network.may_open_tls() != before.network.may_open_tls();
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

}  // namespace space::node
