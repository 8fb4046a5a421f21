#include "api/native/usage_routes.h"

#include "control/rules.h"
#include "control/tenancy.h"

namespace space::api::native {

Result<Timestamp> time_in_query(const Call& call, const std::string& name, Timestamp otherwise) {
  const std::optional<std::string> text = call.query(name);
  if (!text) return otherwise;
  if (Result<Timestamp> time = parse_rfc3339(*text)) return time;
  return control::invalid_field(name, "must be a time such as 2026-01-31T00:00:00Z");
}

Result<json::object> usage_view(const Call& call, const std::string& tenant) {
  control::Tenancy& tenancy = call.site.tenancy;
  const node::Quota quota = TRY(tenancy.tenants.get(tenant)).quota;
  const Timestamp since = TRY(time_in_query(call, "since", Timestamp()));
  const Timestamp until = TRY(time_in_query(call, "until", Timestamp::max()));
  const control::TenantUsage usage = TRY(tenancy.meter.usage(tenant, since, until));
  json::object holds = to_json(usage.holdings).as_object();
  holds["stored_bytes"] = usage.stored_bytes;
  const json::object used{{"requests", usage.requests},
                          {"sandbox_seconds", usage.consumed.sandbox_ms / 1000},
                          {"vcpu_seconds", usage.consumed.vcpu_ms / 1000},
                          {"memory_mib_seconds", usage.consumed.memory_mib_ms / 1000}};
  return json::object{{"tenant", tenant}, {"quota", to_json(quota)}, {"holds", holds}, {"used", used}};
}

void add_usage_routes(Routes& routes) {
  routes.add("GET", "/v1/usage", [](Call& call) -> Status {
    return call.reply(200, TRY(usage_view(call, call.principal.tenant)));
  });
}

}  // namespace space::api::native
