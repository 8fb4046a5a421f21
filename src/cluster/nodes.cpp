#include "cluster/nodes.h"

#include <sys/utsname.h>

#include "base/ids.h"
#include "base/tasks.h"

namespace space::cluster {
namespace {

constexpr size_t kDrainedAtOnce = 8;

}  // namespace

Status save_node(db::Database& database, const NodeRecord& record) {
  return database.execute_durably(
      "INSERT INTO nodes VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET record = $2",
      {record.id, encode_json(record)});
}

std::string host_name() {
  utsname host{};
  ::uname(&host);
  return host.nodename;
}

NodeStatus LocalNode::status() const {
  const machines::Capacity::Report memory = capacity.report();
  NodeStatus status{.runtime = std::string(machines.runtime().name()),
                    .promised_mib = memory.promised_mib,
                    .limit_mib = memory.limit_mib};
  for (const sandboxes::SandboxPtr& sandbox : node.all()) {
    if (sandbox->state() != sandboxes::State::deleted) ++status.sandboxes;
    if (sandbox->machine()) ++status.active_sandboxes;
  }
  if (admission.is_drained())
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

Status LoneNode::load() {
  const std::vector<NodeRecord> known = TRY(database_.column<NodeRecord>("SELECT record FROM nodes"));
  id_ = known.empty() ? new_id(kNodeIdPrefix) : known.front().id;
  if (known.empty()) return save_node(database_, {.id = id_});
  local_.admission.set_drained(known.front().drained);
  return {};
}

Result<std::vector<NodeStatus>> LoneNode::list() {
  NodeStatus status = local_.status();
  status.id = id_;
  status.hostname = host_name();
  return std::vector{status};
}

Result<NodeStatus> LoneNode::set_drained(const std::string& name, bool drained, MemoryLoss /*loss*/) {
  TRY(get(name));
  {
    const std::scoped_lock lock(mutex_);
    TRY(save_node(database_, {.id = id_, .drained = drained}));
    local_.admission.set_drained(drained);
  }
  if (!drained) return get(id_);
  TRY(try_each(local_.node.all(), kDrainedAtOnce, [](const sandboxes::SandboxPtr& sandbox) -> Status {
    const sandboxes::Turn turn = sandbox->take_turn();
    turn.wait();
    if (sandbox->state() != sandboxes::State::running && sandbox->state() != sandboxes::State::paused)
      return {};
    return context(sandbox->suspend(turn), "the node starts nothing more, but ", sandbox->id(),
                   " is not suspended");
  }));
  return get(id_);
}

}  // namespace space::cluster
