#include "cluster/placement.h"

namespace space::cluster {
namespace {

// How much fuller than the others a node may be, and still be chosen because it starts sooner.
constexpr double kWorthOfWarmSlot = 0.25;
constexpr double kWorthOfLocalSnapshot = 0.1;

bool has_warm_slot(const NodeReport& report, const Demand& demand, const Sent& sent) {
  return std::ranges::any_of(report.warm, [&](const WarmSlots& slots) {
    return slots.template_name == demand.template_name &&
           (slots.tenant.empty() || slots.tenant == demand.tenant) &&
           demand.resources.over(slots.resources) == slots.resources && slots.ready > sent.sandboxes;
  });
}

double cost(const Peer& node, const Demand& demand, const Sent& sent) {
  const NodeReport& report = node.report;
  const double load = static_cast<double>(report.status.promised_mib + sent.memory_mib + demand.memory_mib) /
                      static_cast<double>(std::max<uint64_t>(report.status.limit_mib, 1));
  if (has_warm_slot(report, demand, sent)) return load - kWorthOfWarmSlot;
  const bool has_snapshot =
      node.id == demand.snapshot_node || std::ranges::count(report.templates, demand.template_name) != 0;
  return has_snapshot ? load - kWorthOfLocalSnapshot : load;
}

}  // namespace

bool can_run(const Peer& node, const Demand& demand) {
  return (!demand.fingerprint || runtime::check_restorable(*demand.fingerprint, node.report.fingerprint)) &&
         (!demand.needs_hardware || node.report.isolation == runtime::Isolation::hardware);
}

bool has_room(const Peer& node, const Demand& demand, const Sent& sent) {
  const NodeStatus& status = node.report.status;
  return demand.memory_mib == 0 ||
         (node.report.has_room &&
          status.promised_mib + sent.memory_mib + demand.memory_mib <= status.limit_mib);
}

std::vector<PeerPtr> rank(std::vector<PeerPtr> nodes, const Demand& demand,
                          const std::map<int64_t, Sent>& sent) {
  std::erase_if(nodes, [](const PeerPtr& node) { return !node->takes_sandboxes(); });
  std::ranges::sort(nodes, {}, [&](const PeerPtr& node) {
    const auto found = sent.find(node->epoch);
    const Sent own = found != sent.end() ? found->second : Sent();
    // Sleeping sandboxes take no memory, so they are spread by their number.
    const double load = demand.memory_mib > 0 ? cost(*node, demand, own) : 0;
    return std::tuple(!can_run(*node, demand), !has_room(*node, demand, own), node->is_silent(), load,
                      node->report.status.sandboxes + own.sandboxes, node->epoch);
  });
  return nodes;
}

}  // namespace space::cluster
