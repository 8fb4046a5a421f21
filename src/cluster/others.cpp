#include "cluster/others.h"

#include "base/log.h"
#include "control/try_each.h"

namespace space::cluster {
namespace {

constexpr size_t kNodesCalledAtOnce = 16;
constexpr Duration kCatchUpTime = 30s;
constexpr Duration kLongCallTime = 15min;

}  // namespace

Result<bool> Others::take_request(const std::string& tenant, uint64_t per_minute) {
  if (per_minute == 0) return false;
  // A bucket holds a minute's requests, and fills evenly.
  constexpr std::string_view kFilled =
      "least($2::bigint, "
      "bucket.requests + greatest(clock_ms() - bucket.filled_at, 0) * ($2::bigint / 60000.0))";
  const std::string sql = concat(
      "INSERT INTO request_buckets AS bucket VALUES ($1, $2::bigint - 1, clock_ms()) "
      "ON CONFLICT (tenant) DO UPDATE SET requests = ",
      kFilled, " - 1, filled_at = clock_ms() WHERE ", kFilled, " >= 1 RETURNING tenant");
  return !TRY(database_.query(sql, {tenant, static_cast<int64_t>(std::min<uint64_t>(per_minute, INT64_MAX))}))
              .empty();
}

Result<std::vector<node::SandboxRecord>> Others::sandboxes_with_rules(const std::string& tenant) {
  return database_.records<node::SandboxRecord>(
      "SELECT record FROM sandboxes WHERE tenant = $1 AND has_rules AND deleted_at IS NULL", {tenant});
}

Status Others::call_all(std::string_view name, const json::object& arguments, Duration patience) {
  TRY(directory_.refresh());
  std::vector<PeerPtr> nodes = directory_.nodes();
  // One that is starting reads everything afresh.
  std::erase_if(nodes, [](const PeerPtr& node) { return !node->answers(); });
  return control::try_each(nodes, kNodesCalledAtOnce, [&](const PeerPtr& node) {
    return links_.call(*node, name, arguments, patience);
  });
}

Status Others::catch_up_everywhere() {
  return context(
      call_all("catch-up", {}, kCatchUpTime),
      "the change is stored, and each node applies it or loses its lease, but one has not said so");
}

Status Others::end_work_elsewhere(const std::string& tenant) {
  TRY(call_all("end-work", {{"tenant", tenant}}, kLongCallTime));
  if (TRY(holdings(tenant)).sandboxes == 0) return {};
  return fail(Code::unavailable, "some of the tenant's sandboxes are between nodes; try again");
}

std::vector<std::string> Others::place_children(const node::SnapshotRecord& from, size_t count) {
  const Demand demand{.memory_mib = from.origin.resources.memory_mib, .fingerprint = from.fingerprint};
  if (count > 1) log::if_failed(directory_.refresh(), "look for other nodes");
  std::vector<PeerPtr> nodes = directory_.nodes();
  std::erase_if(nodes, [&](const PeerPtr& node) { return node->is_silent() || !can_run(*node, demand); });
  // The first stays, since it can start before the snapshot is stored.
  std::vector<std::string> places(count);
  std::map<int64_t, Sent> sent{{ledger_.epoch(), {1, demand.memory_mib}}};
  for (size_t i = 1; i < count; ++i) {
    const std::vector<PeerPtr> ranked = rank(nodes, demand, sent);
    if (ranked.empty()) break;
    const Peer& best = *ranked.front();
    if (best.epoch != ledger_.epoch()) places[i] = best.id;
    ++sent[best.epoch].sandboxes;
    sent[best.epoch].memory_mib += demand.memory_mib;
  }
  return places;
}

Status Others::start_child_on(const std::string& node_id, const node::SandboxRecord& child,
                              const std::string& snapshot_id) {
  const PeerPtr node = directory_.node_named(node_id);
  if (!node) return fail(Code::no_capacity, node_id, " is lost");
  Status started = links_.call(*node, "start-child",
                               {{"record", to_json(child)}, {"snapshot_id", snapshot_id}}, kLongCallTime);
  if (!started && was_not_sent(started.error())) started.error().code = Code::no_capacity;
  return started;
}

}  // namespace space::cluster
