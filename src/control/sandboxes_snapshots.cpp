// Checkpoint, rollback and fork.
#include "base/ids.h"
#include "control/rules.h"
#include "control/sandboxes.h"
#include "node/crash_point.h"
#include "node/metrics.h"

namespace space::control {

using node::Sandbox;
using node::SnapshotRecord;
using node::SnapshotRef;
using node::Turn;
using By = node::SnapshotScope::By;

namespace {

// A child has all of its parent's settings but these.
node::SandboxRecord child_of(const node::SandboxRecord& parent, const ForkRequest& request) {
  node::SandboxRecord record = parent;
  record.id = new_id(node::kSandboxIdPrefix);
  record.forked_from = parent.id;
  record.name.reset();
  record.rolling = request.rolling.value_or(parent.rolling);
  if (request.ttl) record.ttl_expires_at = now() + *request.ttl;
  if (request.lease_length) {
    record.lease = record.lease.value_or(node::Lease{});
    record.lease->length = *request.lease_length;
  }
  return record;
}

}  // namespace

Result<SnapshotRef> Sandboxes::find_snapshot(const Principal& principal,
                                             const std::optional<std::string>& sandbox_id,
                                             const std::string& id_or_label) const {
  const bool by_id = id_or_label.starts_with(node::kSnapshotIdPrefix);
  if (by_id && !is_id(node::kSnapshotIdPrefix, id_or_label))
    return invalid_field("snapshot_id", "is malformed");
  const auto scope = by_id ? node::SnapshotScope::of(By::id, id_or_label)
                           : node::SnapshotScope::of(By::label_name, node::SnapshotScope::label_name(
                                                                         principal.tenant, id_or_label));
  const auto is_named = [&](const SnapshotRecord& record) {
    if (record.released || record.tenant != principal.tenant) return false;
    if (record.cause == node::SnapshotCause::of_template) return false;
    return by_id ? record.id == id_or_label
                 : record.label == id_or_label && (!sandbox_id || record.sandbox_id == sandbox_id);
  };
  const std::vector<SnapshotRef> found = TRY(node_.services().snapshots.query(scope, is_named));
  if (found.empty()) return fail(Code::not_found, "there is no snapshot '", id_or_label, "'");
  // One sandbox has a label twice only while it moves, and then the newer one has it.
  if (found.size() > 1 && !sandbox_id) {
    return fail(Code::conflict, found.size(), " snapshots have the label '", id_or_label, "'; give one's id");
  }
  return found.back();
}

Result<std::vector<SnapshotRecord>> Sandboxes::snapshots(const Principal& principal,
                                                         const std::optional<std::string>& sandbox_id) const {
  const auto scope =
      node::SnapshotScope::of(sandbox_id ? By::sandbox : By::tenant, sandbox_id.value_or(principal.tenant));
  const auto is_shown = [&](const SnapshotRecord& record) {
    return !record.released && record.tenant == principal.tenant &&
           record.cause != node::SnapshotCause::of_template;
  };
  std::vector<SnapshotRecord> records;
  for (const SnapshotRef& snapshot : TRY(node_.services().snapshots.query(scope, is_shown))) {
    records.push_back(node_.services().snapshots.as_users_see(snapshot));
  }
  std::ranges::reverse(records);
  return records;
}

Status Sandboxes::delete_snapshot(const SnapshotRef& snapshot) {
  return node_.services().snapshots.release(snapshot);
}

Result<Operation> Sandboxes::checkpoint(const Order& order, const std::string& id,
                                        const std::optional<std::string>& label, bool with_memory) {
  const node::SandboxPtr sandbox = TRY(find(order.principal, id));
  if (label) TRY(check_label(*label));
  return start(order, sandbox, Action::checkpoint,
               [label, with_memory](Sandbox& target, Turn& turn) -> Result<Outcome> {
                 const SnapshotRef taken = TRY(target.checkpoint(turn, label, with_memory));
                 return Outcome{.snapshot_id = taken->id()};
               });
}

Result<Operation> Sandboxes::roll_back(const Order& order, const std::string& id,
                                       const std::string& id_or_label) {
  const node::SandboxPtr sandbox = TRY(find(order.principal, id));
  const SnapshotRef snapshot = TRY(find_snapshot(order.principal, id, id_or_label));
  return start(
      order, sandbox, Action::rollback, [this, snapshot](Sandbox& target, Turn& turn) -> Result<Outcome> {
        TRY(target.roll_back(turn, snapshot));
        OutsideEffects effects = TRY(egress_log_.effects_since(target.id(), snapshot->record().created_at));
        return Outcome{.snapshot_id = snapshot->id(), .outside_effects = std::move(effects)};
      });
}

Result<Operation> Sandboxes::set_rolling(const Order& order, const std::string& id,
                                         const node::RollingPolicy& policy) {
  const node::SandboxPtr sandbox = TRY(find(order.principal, id));
  TRY(check_rolling(policy));
  const Action action = policy.enabled ? Action::enable_snapshots : Action::disable_snapshots;
  return start(order, sandbox, action, [policy](Sandbox& target, Turn& turn) -> Result<Outcome> {
    turn.wait();
    TRY(target.update([&](node::SandboxRecord& record) -> Status {
      record.rolling = policy;
      return {};
    }));
    return Outcome{};
  });
}

Status Sandboxes::start_child(node::SandboxRecord record, const SnapshotRef& from) {
  const node::Services& services = node_.services();
  node::Metrics::Stopwatch stopwatch(services.metrics, "fork");
  const auto reservation = TRY(services.capacity.admit(record.origin.resources.memory_mib));
  stopwatch.lap("admit");
  const node::SandboxPtr child = TRY(networks_.add_sandbox(std::move(record)));
  stopwatch.lap("record");
  node::crash_point("fork.recorded");
  return child->create(child->take_turn(), [&] { return from; }, reservation);
}

// A child that cannot go where it was placed stays.
Status Sandboxes::start_child_on(const std::string& node_id, const node::SandboxRecord& record,
                                 const SnapshotRef& from) {
  if (node_id.empty() || !node_.services().snapshots.make_durable(from)) return start_child(record, from);
  Status started = fleet_->start_child_on(node_id, record, from->id());
  return !started && started.error().code == Code::no_capacity ? start_child(record, from) : started;
}

Result<Operation> Sandboxes::fork(const Order& order, const std::string& id, const ForkRequest& request) {
  const node::SandboxPtr sandbox = TRY(find(order.principal, id));
  if (request.count < 1 || request.count > limits::kForkChildren) {
    return invalid_field("count", concat("must be from 1 to ", limits::kForkChildren));
  }
  if (request.rolling) TRY(check_rolling(*request.rolling));
  return start(order, sandbox, Action::fork, [this, request](Sandbox& parent, Turn& turn) -> Result<Outcome> {
    const SnapshotRef from = TRY(parent.snapshot(turn, node::SnapshotCause::fork));
    const node::SandboxRecord record = parent.record();
    turn.leave();
    Outcome outcome{.snapshot_id = from->id(), .children = std::vector<ForkedChild>(request.count)};
    const std::vector<std::string> places = fleet_ != nullptr
                                                ? fleet_->place_children(from->record(), request.count)
                                                : std::vector<std::string>(request.count);
    // A start is part waiting, so twice as many as there are processors keeps them all busy.
    in_parallel(request.count, size_t{2} * std::thread::hardware_concurrency(), [&](size_t i) {
      const node::SandboxRecord child = child_of(record, request);
      const Status started = start_child_on(places[i], child, from);
      outcome.children[i] =
          started ? ForkedChild{.sandbox_id = child.id} : ForkedChild{.error = started.error()};
    });
    return outcome;
  });
}

}  // namespace space::control
