// Nodes, and backups of all that they have.
#include "api/admin/routes.h"

namespace space::api::admin {
namespace {

using native::Call;

json::object node_view(const Call& call, const cluster::NodeStatus& node) {
  return {{"id", node.id},
          {"hostname", to_json(node.hostname)},
          {"state", enum_name(node.state)},
          {"in_cluster", call.control.nodes.is_cluster()},
          {"runtime", node.runtime},
          {"sandboxes", node.sandboxes},
          {"active_sandboxes", node.active_sandboxes},
          {"promised_memory_mib", node.promised_mib},
          {"memory_limit_mib", node.limit_mib}};
}

Status list_nodes(Call& call) {
  json::array nodes;
  for (const cluster::NodeStatus& node : TRY(call.control.nodes.list()))
    nodes.push_back(node_view(call, node));
  return call.reply_list(nodes);
}

native::Endpoint on_node(Result<cluster::NodeStatus> (cluster::Nodes::*act)(const std::string&)) {
  return [act](Call& call) -> Status {
    return call.reply(200, node_view(call, TRY((call.control.nodes.*act)(call.parameter("node_id")))));
  };
}

Status drain_node(Call& call) {
  using Loss = cluster::Nodes::MemoryLoss;
  const Loss loss = TRY(call.query_flag("force")) ? Loss::accept : Loss::refuse;
  return call.reply(200, node_view(call, TRY(call.control.nodes.drain(call.parameter("node_id"), loss))));
}

// A failure cuts the connection, so that no client takes part of a backup for all of it.
Status send_backup(Call& call) {
  http::Exchange& exchange = call.exchange;
  TRY(call.control.backups.write([&](std::string_view bytes) -> Status {
    if (!exchange.replied())
      TRY(exchange.begin_reply(200, {{"Content-Type", "application/x-tar"}, {"Cache-Control", "no-store"}}));
    return exchange.write(bytes);
  }));
  return exchange.end_reply();
}

}  // namespace

void add_node_routes(native::Routes& routes) {
  routes.add("GET", under_admin("/nodes"), {Access::operate, On::any_node, list_nodes});
  routes.add("POST", under_admin("/nodes/{node_id}:drain"), {Access::operate, On::any_node, drain_node});
  routes.add("POST", under_admin("/nodes/{node_id}:undrain"),
             {Access::operate, On::any_node, on_node(&cluster::Nodes::undrain)});
  routes.add("GET", under_admin("/nodes/{node_id}"),
             {Access::operate, On::any_node, on_node(&cluster::Nodes::get)});
  routes.add("POST", under_admin("/backup"), {Access::govern, On::any_node, send_backup});
}

}  // namespace space::api::admin
