#include "api/admin/routes.h"

#include "api/admin/tenant_metrics.h"
#include "sandboxes/start/metrics.h"

namespace space::api::admin {
namespace {

Status verify(native::Call& call) {
  return call.reply(200, to_json(TRY(call.control.store.verify())).as_object());
}

Status collect(native::Call& call) {
  return call.reply(200, to_json(TRY(call.control.collector.collect(after(10min)))).as_object());
}

Status metrics(native::Call& call) {
  const cluster::LocalNode& local = call.control.local;
  std::vector<sandboxes::SandboxRecord> sandboxes;
  for (const sandboxes::SandboxPtr& sandbox : local.node.all()) sandboxes.push_back(sandbox->record());
  return call.exchange.reply({.headers = {{"Content-Type", "text/plain; version=0.0.4; charset=utf-8"}},
                              .body = call.control.metrics.render(sandboxes, call.control.warm_pools.list(),
                                                                  local.capacity.report()) +
                                      render_tenant_metrics(call.site)});
}

}  // namespace

void add_routes(native::Routes& routes) {
  routes.add("POST", under_admin("/store:verify"), {Access::govern, On::any_node, verify});
  routes.add("POST", under_admin("/store:collect"), {Access::govern, On::any_node, collect});
  add_node_routes(routes);
  add_tenant_routes(routes);
  add_warm_pool_routes(routes);
  routes.add("GET", "/metrics", {Access::operate, On::own_node, metrics});
}

}  // namespace space::api::admin
