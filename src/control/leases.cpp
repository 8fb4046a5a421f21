#include "control/leases.h"

#include "base/ids.h"
#include "control/rules.h"

namespace space::control {
namespace {

// A first create may have to build its template.
constexpr Duration kOperationTime = 30min;
constexpr Duration kAgentCheckTime = 10s;

Order new_order(const Principal& principal) {
  return {principal, new_id(kOperationIdPrefix)};
}

Status act_and_wait(Control& control, const Principal& principal, const std::string& id, Action action) {
  TRY(complete(control, control.sandboxes.act(new_order(principal), id, action)));
  return {};
}

Status edit_lease(node::Sandbox& sandbox, const std::function<void(node::Lease&)>& edit) {
  TRY(sandbox.update([&](node::SandboxRecord& record) -> Status {
    if (record.lease) edit(*record.lease);
    return {};
  }));
  return {};
}

}  // namespace

Result<Operation> complete(Control& control, Result<Operation> started) {
  const Operation begun = TRY(std::move(started));
  Operation operation = TRY(control.operations.wait(begun.tenant, begun.id, after(kOperationTime)));
  if (operation.error) return Failure(*operation.error);
  if (!operation.outcome) return fail(Code::timed_out, "operation ", operation.id, " is still under way");
  return operation;
}

Status check_retention(const std::optional<Duration>& retention) {
  if (!retention || (*retention >= 1h && *retention <= 100 * 366 * 24h)) return {};
  return invalid_field("retention", "must be from 1 hour to 100 years");
}

Status set_lease(node::Sandbox& sandbox, Duration length) {
  TRY(sandbox.update([&](node::SandboxRecord& record) -> Status {
    if (record.state != node::State::running)
      return fail(Code::conflict, "the sandbox is not running; connect to it first");
    record.lease = record.lease.value_or(node::Lease{.length = length});
    record.lease->ends_at = now() + length;
    return {};
  }));
  return {};
}

Status extend_lease(node::Sandbox& sandbox, Duration length) {
  return edit_lease(sandbox,
                    [&](node::Lease& lease) { lease.ends_at = std::max(lease.ends_at, now() + length); });
}

Status set_retention(node::Sandbox& sandbox, const std::optional<Duration>& retention) {
  TRY(check_retention(retention));
  if (!sandbox.record().lease) return fail(Code::conflict, "the sandbox has no timeout; set one first");
  return edit_lease(sandbox, [&](node::Lease& lease) { lease.retention = retention; });
}

Status put_to_sleep(Control& control, const Principal& principal, const std::string& id,
                    const SleepRequest& request) {
  const node::SandboxPtr sandbox = TRY(control.sandboxes.find(principal, id));
  const node::MachinePtr machine = TRY(sandbox->observe());
  if (request.needs_live_agent) {
    const auto answer = machine->agent().call(protocol::GetUsage{}, after(kAgentCheckTime));
    if (!answer) return fail(Code::unavailable, "the guest does not answer, so the sandbox was left running");
  }
  return act_and_wait(control, principal, id, request.with_memory ? Action::suspend : Action::stop);
}

Result<bool> resume(Control& control, const Principal& principal, const std::string& id,
                    const ResumeRequest& request) {
  const node::SandboxPtr sandbox = TRY(control.sandboxes.find(principal, id));
  // So that of two callers who wake one sandbox, the second only extends what the first has set.
  const KeyedMutex::Lock one_at_a_time(control.resuming, sandbox->id());
  const bool was_running = sandbox->state() == node::State::running;
  if (was_running) TRY(extend_lease(*sandbox, request.lease_length));
  // The old lease may have ended just before, and then the sandbox is on its way to sleep.
  if (sandbox->state() != node::State::running || sandbox->transitions_waiting() > 0)
    sandbox->take_turn().wait();

  const node::SandboxRecord record = sandbox->record();
  if (record.state == node::State::running) {
    if (!was_running) TRY(extend_lease(*sandbox, request.lease_length));
    return false;
  }
  const node::Resources resources = request.resources.over(record.origin.resources);
  const bool resizes = resources != record.origin.resources;
  const bool boots = record.state == node::State::stopped || !request.with_memory;
  if (resizes && !boots) return invalid_field("resources", "change only as a paused sandbox is rebooted");
  if (resizes) TRY(check_resources(resources, 0));
  if (boots && record.state != node::State::stopped) TRY(act_and_wait(control, principal, id, Action::stop));
  if (resizes)
    TRY(complete(control,
                 control.sandboxes.update(new_order(principal), id, {.resources = request.resources})));
  TRY(act_and_wait(control, principal, id, Action::wake));
  TRY(edit_lease(*sandbox, [&](node::Lease& lease) { lease.ends_at = now() + request.lease_length; }));
  return true;
}

}  // namespace space::control
