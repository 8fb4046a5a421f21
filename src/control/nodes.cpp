#include "control/nodes.h"

#include <sys/utsname.h>

#include "base/ids.h"
#include "control/try_each.h"
#include "node/admission.h"

namespace space::control {
namespace {

constexpr size_t kDrainedAtOnce = 8;

}  // namespace

Status save_node(Database& database, const NodeRecord& record) {
  return database.transaction(Survives::host_crash, [&] {
    return database.execute("INSERT INTO nodes VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET record = $2",
                            {record.id, encode_json(record)});
  });
}

std::string host_name() {
  utsname host{};
  ::uname(&host);
  return host.nodename;
}

NodeStatus status_of(const node::Node& node) {
  const node::Services& services = node.services();
  const node::Capacity::Report capacity = services.capacity.report();
  NodeStatus status{.runtime = std::string(services.machines.runtime().name()),
                    .promised_mib = capacity.promised_mib,
                    .limit_mib = capacity.limit_mib};
  for (const node::SandboxPtr& sandbox : node.all()) {
    if (sandbox->state() != node::State::deleted) ++status.sandboxes;
    if (sandbox->machine()) ++status.active_sandboxes;
  }
  if (services.admission.is_drained())
    status.state = status.active_sandboxes > 0 ? NodeState::draining : NodeState::drained;
  return status;
}

Result<NodeStatus> Nodes::get(const std::string& name) {
  std::optional<NodeStatus> found;
  for (const NodeStatus& status : TRY(list())) {
    if (status.id == name) return status;
    if (status.hostname != name || (found && status.state == NodeState::lost)) continue;
    if (found && found->state != NodeState::lost)
      return fail(Code::conflict, "several nodes are named '", name, "'; give one's id");
    found = status;
  }
  if (found) return *found;
  return fail(Code::not_found, "there is no node '", name, "'; `space admin list-nodes` shows them");
}

Status LoneNode::set_drained(bool drained) {
  const std::scoped_lock lock(mutex_);
  TRY(save_node(database_, {.id = id_, .drained = drained}));
  node_.services().admission.set_drained(drained);
  return {};
}

Status LoneNode::load() {
  const std::vector<NodeRecord> known = TRY(database_.records<NodeRecord>("SELECT record FROM nodes"));
  id_ = known.empty() ? new_id(kNodeIdPrefix) : known.front().id;
  if (known.empty()) return set_drained(false);
  node_.services().admission.set_drained(known.front().drained);
  return {};
}

Result<std::vector<NodeStatus>> LoneNode::list() {
  NodeStatus status = status_of(node_);
  status.id = id_;
  status.hostname = host_name();
  return std::vector{status};
}

Result<NodeStatus> LoneNode::drain(const std::string& name, MemoryLoss /*loss*/) {
  TRY(get(name));
  TRY(set_drained(true));
  TRY(try_each(node_.all(), kDrainedAtOnce, [](const node::SandboxPtr& sandbox) -> Status {
    const node::Turn turn = sandbox->take_turn();
    turn.wait();
    if (sandbox->state() != node::State::running && sandbox->state() != node::State::paused) return {};
    return context(sandbox->suspend(turn), "the node starts nothing more, but ", sandbox->id(),
                   " is not suspended");
  }));
  return get(id_);
}

Result<NodeStatus> LoneNode::undrain(const std::string& name) {
  TRY(get(name));
  TRY(set_drained(false));
  return get(id_);
}

}  // namespace space::control
