#include "api/native/usage_routes.h"

#include "api/native/routes.h"

namespace space::api::native {

Result<json::object> usage_view(const Call& call, const std::string& tenant) {
  const tenants::Quota quota = TRY(call.site.control.tenants.get(tenant)).quota;
  const Timestamp since = TRY(call.query_time("since", Timestamp()));
  const Timestamp until = TRY(call.query_time("until", Timestamp::max()));
  const tenants::TenantUsage usage = TRY(call.site.control.meter.usage(tenant, since, until));
  json::object holds = to_json(usage.holdings).as_object();
  holds["stored_bytes"] = usage.stored_bytes;
  const json::object used{{"requests", usage.requests},
                          {"sandbox_seconds", usage.consumed.sandbox_ms / 1000},
                          {"vcpu_seconds", usage.consumed.vcpu_ms / 1000},
                          {"memory_mib_seconds", usage.consumed.memory_mib_ms / 1000}};
  return json::object{{"tenant", tenant}, {"quota", to_json(quota)}, {"holds", holds}, {"used", used}};
}

void add_usage_routes(Routes& routes) {
  routes.add("GET", "/v1/usage", {Access::list, On::any_node, [](Call& call) -> Status {
                                    return call.reply(200, TRY(usage_view(call, call.principal.tenant)));
                                  }});
}

}  // namespace space::api::native
