#include "control/nodes.h"

#include <sys/utsname.h>

#include "base/ids.h"
#include "node/admission.h"

namespace space::control {
namespace {

constexpr size_t kDrainedAtOnce = 8;

}  // namespace

Status Nodes::save(const NodeRecord& record) {
  const std::scoped_lock lock(mutex_);
  TRY(database_.transaction(Survives::host_crash, [&] {
    return database_.execute("INSERT INTO nodes VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET record = $2",
                             {record.id, encode_json(record)});
  }));
  record_ = record;
  node_.services().admission.set_drained(record.drained);
  return {};
}

Status Nodes::load() {
  const std::vector<NodeRecord> known = TRY(database_.records<NodeRecord>("SELECT record FROM nodes"));
  if (known.empty()) return save({.id = new_id("node_")});
  record_ = known.front();
  node_.services().admission.set_drained(record_.drained);
  return {};
}

std::vector<NodeStatus> Nodes::list() {
  utsname host{};
  ::uname(&host);
  const node::Services& services = node_.services();
  NodeStatus status{.hostname = host.nodename,
                    .runtime = std::string(services.machines.runtime().name()),
                    .capacity = services.capacity.report()};
  for (const node::SandboxPtr& sandbox : node_.all()) {
    if (sandbox->state() != node::State::deleted) ++status.sandboxes;
    if (sandbox->machine()) ++status.active_sandboxes;
  }
  const std::scoped_lock lock(mutex_);
  status.record = record_;
  return {status};
}

Result<NodeStatus> Nodes::get(const std::string& name) {
  for (const NodeStatus& status : list()) {
    if (status.record.id == name || status.hostname == name) return status;
  }
  return fail(Code::not_found, "there is no node '", name, "'; `space admin list-nodes` shows them");
}

Result<NodeStatus> Nodes::drain(const std::string& name) {
  const std::string id = TRY(get(name)).record.id;
  TRY(save({.id = id, .drained = true}));
  const std::vector<node::SandboxPtr> sandboxes = node_.all();
  std::vector<Status> outcomes(sandboxes.size());
  in_parallel(sandboxes.size(), kDrainedAtOnce, [&](size_t i) {
    node::Sandbox& sandbox = *sandboxes[i];
    const node::Turn turn = sandbox.take_turn();
    turn.wait();
    if (sandbox.state() == node::State::running || sandbox.state() == node::State::paused)
      outcomes[i] = context(sandbox.suspend(turn), "the node starts nothing more, but ", sandbox.id(),
                            " is not suspended");
  });
  for (const Status& outcome : outcomes) TRY(outcome);
  return get(id);
}

Result<NodeStatus> Nodes::undrain(const std::string& name) {
  const std::string id = TRY(get(name)).record.id;
  TRY(save({.id = id, .drained = false}));
  return get(id);
}

}  // namespace space::control
