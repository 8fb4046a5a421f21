#include "cluster/reaper.h"

#include "base/log.h"
#include "node/recovery.h"

namespace space::cluster {
namespace {

using node::State;

constexpr Duration kLostNodeShownTime = 1h;

// The lost leases that still have a sandbox, an unstored snapshot, or an unfinished operation or build.
// Rows that came from one machine have no lease, which is epoch 0 here. The ORDER BY keeps the
// planner to the index.
constexpr const char* kUnsettledEpochs =
    "SELECT epoch, node_id "
    "FROM (SELECT epoch, node_id FROM node_leases WHERE lost UNION ALL SELECT 0, '') AS gone "
    "WHERE (SELECT TRUE FROM sandboxes s WHERE s.epoch = gone.epoch AND deleted_at IS NULL "
    "ORDER BY arriving LIMIT 1) "
    "OR gone.epoch = 0 AND EXISTS (SELECT FROM sandboxes WHERE epoch IS NULL AND deleted_at IS NULL) "
    "OR EXISTS (SELECT FROM snapshots s WHERE s.epoch = gone.epoch AND NOT durable) "
    "OR EXISTS (SELECT FROM operations o WHERE coalesce(o.epoch, 0) = gone.epoch AND completed_at IS NULL) "
    "OR EXISTS (SELECT FROM template_builds b WHERE coalesce(b.epoch, 0) = gone.epoch AND ended_at = 0)";

}  // namespace

// A lease must be seen unrenewed for its whole length, by this host's own clock. So no jump of the
// database's clock cuts it short, and after an outage its holder has that long to renew it.
Status Reaper::declare_lapsed_lost() {
  const Deadline asked_at = Steady::now();
  if (Status seen = directory_.refresh(); !seen) {
    sightings_.clear();
    return seen;
  }
  std::map<int64_t, Sighting> earlier = std::exchange(sightings_, {});
  for (const PeerPtr& node : directory_.nodes()) {
    if (node->lost || node->epoch == ledger_.epoch()) continue;
    Sighting& sighting = sightings_[node->epoch] = {node->renewed_at, after(node->lease)};
    if (const auto found = earlier.find(node->epoch);
        found != earlier.end() && found->second.renewed_at == node->renewed_at)
      sighting = found->second;
    if (asked_at < sighting.lapses) continue;
    if (TRY(declare_lost(database_, node->epoch, node->renewed_at)))
      log::warning(node->id, " (", node->report.status.hostname, ") is lost");
  }
  return {};
}

// Makes the record that of a sandbox with no VM, at the newest snapshot that the store has.
Status Reaper::fall_back(node::SandboxRecord& record, const std::string& node_id, Demand& demand) {
  std::map<std::string, node::SnapshotRecord> line;
  for (const auto& snapshot :
       TRY(ledger_.snapshots_in(node::SnapshotScope::of(node::SnapshotScope::By::id, record.snapshot_id))))
    line[snapshot.id] = snapshot;
  auto found = line.find(record.snapshot_id);
  while (found != line.end() && !found->second.durable) found = line.find(found->second.parent_id);
  // To start from the template would pass off a blank sandbox as this one.
  const bool has_snapshot = found != line.end() && found->second.cause != node::SnapshotCause::of_template;
  record.snapshot_id = has_snapshot ? found->first : "";
  if (has_snapshot) demand.fingerprint = found->second.fingerprint;

  const bool had_vm = !std::exchange(record.machine_id, "").empty();
  if (!had_vm || record.state == State::deleting) return {};
  const std::string cause = concat("its node, ", node_id, ", was lost");
  if (!has_snapshot) {
    record.state = State::failed;
    record.end_reason = node::EndReason::runtime_failure;
    record.failure_message = concat(cause, " before any snapshot of it was stored");
    return {};
  }
  const bool has_memory = demand.fingerprint.has_value();
  if (record.state != State::paused)
    record.come_back = has_memory ? node::ComeBack::with_memory : node::ComeBack::in_any_way;
  record.state = has_memory ? State::suspended : State::stopped;
  node::note_recovery(record, {.cause = cause,
                               .snapshot_id = record.snapshot_id,
                               .memory_restored = has_memory,
                               .files_lost_since = found->second.created_at});
  return {};
}

Status Reaper::rehome(node::SandboxRecord record, int64_t epoch, const std::string& node_id) {
  Demand demand{.needs_hardware = record.isolation == vmm::Isolation::hardware};
  TRY(fall_back(record, node_id, demand));
  if (record.come_back != node::ComeBack::no) demand.memory_mib = record.origin.resources.memory_mib;
  record.node_id.clear();
  record.updated_at = now();
  // A node that cannot run it keeps it, asleep, until one that can appears.
  const std::vector<PeerPtr> nodes = directory_.choose(demand);
  return database_.execute(
      "UPDATE sandboxes SET epoch = $3, state = $4, record = $5 WHERE id = $1 AND coalesce(epoch, 0) = $2",
      {record.id, epoch, nodes.empty() ? ledger_.epoch() : nodes.front()->epoch, enum_name(record.state),
       encode_json(record)});
}

Status Reaper::clear_up_after(int64_t epoch, const std::string& node_id) {
  for (node::SandboxRecord& record : TRY(database_.records<node::SandboxRecord>(
           concat("SELECT record FROM sandboxes WHERE deleted_at IS NULL AND (epoch = $1",
                  epoch == 0 ? " OR epoch IS NULL)" : ")"),
           {epoch})))
    TRY(rehome(std::move(record), epoch, node_id));
  // Only now, since the sandboxes fell back along them.
  for (const Row& row :
       TRY(database_.query("SELECT id FROM snapshots WHERE epoch = $1 AND NOT durable", {epoch})))
    TRY(ledger_.erase_snapshot(row.at(0)));
  TRY(control_.builds.fail_unfinished(epoch));
  return control_.operations.settle(
      [](const control::Operation&) -> Result<control::Outcome> {
        return fail(Code::unavailable,
                    "the sandbox's node was lost during this operation; look at its state");
      },
      epoch);
}

Status Reaper::look() {
  TRY(declare_lapsed_lost());
  TRY(database_.execute(concat("DELETE FROM node_leases WHERE lost AND expires_at < clock_ms() - $1 "
                               "AND epoch NOT IN (SELECT epoch FROM (",
                               kUnsettledEpochs, ") AS unsettled)"),
                        {kLostNodeShownTime.count()}));
  const std::vector<Row> unsettled = TRY(database_.query(kUnsettledEpochs));
  if (unsettled.empty()) return {};
  const Result<Database::Lock> alone = database_.lock("clear up after lost nodes", Steady::now());
  if (!alone) return alone.error().code == Code::conflict ? Status() : Failure(alone.error());
  TRY(directory_.refresh());
  for (const Row& row : unsettled) TRY(clear_up_after(number_in(row, 0), row.at(1)));
  return {};
}

}  // namespace space::cluster
