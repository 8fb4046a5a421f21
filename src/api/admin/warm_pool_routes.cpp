#include "api/admin/routes.h"
#include "sandboxes/requests/rules.h"
#include "sandboxes/start/warm_pools.h"

namespace space::api::admin {
namespace {

using native::Call;

struct PoolBody {
  snapshots::RequestedResources resources;
  std::optional<uint32_t> target_ready_slots;
  std::optional<uint32_t> max_ready_slots;
};
BOOST_DESCRIBE_STRUCT(PoolBody, (), (resources, target_ready_slots, max_ready_slots))

json::object view(const sandboxes::WarmPoolStatus& pool) {
  return {{"template", pool.settings.template_name},
          {"resources", to_json(pool.settings.resources)},
          {"target_ready_slots", pool.settings.min_ready},
          {"max_ready_slots", pool.settings.max_ready},
          {"wanted_slots", pool.wanted},
          {"ready_slots", pool.ready},
          {"spare_slots", pool.spare},
          {"wanted_spare_slots", sandboxes::WarmPools::kSpareSlots},
          {"hits", pool.hits},
          {"misses", pool.misses},
          {"snapshot_id", to_json(pool.snapshot_id)},
          {"problem", to_json(pool.problem)}};
}

Result<std::optional<uint32_t>> number_in_query(const Call& call, const std::string& name) {
  if (!call.query(name)) return std::nullopt;
  return TRY(call.query_number<uint32_t>(name, 0));
}

Result<sandboxes::WarmPoolName> name_in_url(const Call& call) {
  sandboxes::WarmPoolName name{.template_reference = call.parameter("template_name"),
                               .tenant = call.principal.tenant};
  name.resources.vcpu = TRY(number_in_query(call, "vcpu"));
  name.resources.memory_mib = TRY(number_in_query(call, "memory_mib"));
  name.resources.disk_mib = TRY(number_in_query(call, "disk_mib"));
  return name;
}

Status list(Call& call) {
  json::array pools;
  for (const sandboxes::WarmPoolStatus& pool : call.control.warm_pools.list()) pools.push_back(view(pool));
  return call.reply_list(pools);
}

Status put(Call& call) {
  const PoolBody body = TRY(call.body<PoolBody>({"template", "target_ready_slots"}));
  const std::string reference = TRY(call.text_member("template")).value_or("");
  return call.reply(200,
                    view(TRY(call.control.warm_pools.put({reference, body.resources, call.principal.tenant},
                                                         {body.target_ready_slots, body.max_ready_slots}))));
}

Status get(Call& call) {
  return call.reply(200, view(TRY(call.control.warm_pools.get(TRY(name_in_url(call))))));
}

Status update(Call& call) {
  const PoolBody body = TRY(call.body<PoolBody>());
  if (call.body_has("resources")) return invalid_field("resources", "cannot be changed");
  const sandboxes::WarmPoolName name = TRY(name_in_url(call));
  return call.reply(
      200, view(TRY(call.control.warm_pools.update(name, {body.target_ready_slots, body.max_ready_slots}))));
}

Status remove(Call& call) {
  TRY(call.control.warm_pools.remove(TRY(name_in_url(call))));
  return call.reply_ok();
}

}  // namespace

void add_warm_pool_routes(native::Routes& routes) {
  routes.add("GET", under_admin("/warm-pools"), {Access::operate, On::any_node, list});
  routes.add("PUT", under_admin("/warm-pools"), {Access::operate, On::any_node, put});
  routes.add("GET", under_admin("/warm-pools/{template_name}"), {Access::operate, On::any_node, get});
  routes.add("PATCH", under_admin("/warm-pools/{template_name}"), {Access::operate, On::any_node, update});
  routes.add("DELETE", under_admin("/warm-pools/{template_name}"), {Access::operate, On::any_node, remove});
}

}  // namespace space::api::admin
