#include "cluster/others.h"

#include "base/log.h"
#include "base/try_each.h"

namespace space::cluster {
namespace {

constexpr size_t kNodesCalledAtOnce = 16;
constexpr Duration kCatchUpTime = 30s;
constexpr Duration kLongCallTime = 15min;

}  // namespace

Status Others::call_all(std::string_view name, const json::object& arguments, Duration patience) {
  TRY(directory_.refresh());
  std::vector<PeerPtr> nodes = directory_.nodes();
  // One that is starting reads everything afresh.
  std::erase_if(nodes, [](const PeerPtr& node) { return !node->answers(); });
  return try_each(nodes, kNodesCalledAtOnce,
                  [&](const PeerPtr& node) { return links_.call(*node, name, arguments, patience); });
}

Status Others::catch_up_everywhere() {
  return context(
      call_all("catch-up", {}, kCatchUpTime),
      "the change is stored, and each node applies it or loses its lease, but one has not said so");
}

Status Others::end_work_elsewhere(const std::string& tenant) {
  TRY(call_all("end-work", {{"tenant", tenant}}, kLongCallTime));
  if (TRY(tenants::holdings_of(database_, tenant)).sandboxes == 0) return {};
  return fail(Code::unavailable, "some of the tenant's sandboxes are between nodes; try again");
}

std::vector<std::string> Others::place_children(const snapshots::SnapshotRecord& from, size_t count) {
  const Demand demand{.memory_mib = from.origin.resources.memory_mib, .fingerprint = from.fingerprint};
  if (count > 1) log::if_failed(directory_.refresh(), "look for other nodes");
  std::vector<PeerPtr> nodes = directory_.nodes();
  std::erase_if(nodes, [&](const PeerPtr& node) { return node->is_silent() || !can_run(*node, demand); });
  // The first stays, since it can start before the snapshot is stored.
  std::vector<std::string> places(count);
  std::map<int64_t, Sent> sent{{lease_.epoch(), {1, demand.memory_mib}}};
  for (size_t i = 1; i < count; ++i) {
    const std::vector<PeerPtr> ranked = rank(nodes, demand, sent);
    if (ranked.empty()) break;
    const Peer& best = *ranked.front();
    if (best.epoch != lease_.epoch()) places[i] = best.id;
    ++sent[best.epoch].sandboxes;
    sent[best.epoch].memory_mib += demand.memory_mib;
  }
  return places;
}

Status Others::start_child_on(const std::string& node_id, const sandboxes::Wish& child,
                              const std::string& snapshot_id) {
  const PeerPtr node = directory_.node_named(node_id);
  if (!node) return fail(Code::no_capacity, node_id, " is lost");
  Status started = links_.call(*node, "start-child",
                               {{"record", to_json(child)}, {"snapshot_id", snapshot_id}}, kLongCallTime);
  if (!started && was_not_sent(started.error())) started.error().code = Code::no_capacity;
  return started;
}

}  // namespace space::cluster
