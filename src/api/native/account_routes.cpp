// What a key may ask about its own tenant: its usage, and a link to the console.

#include "api/native/routes.h"

namespace space::api::native {
namespace {

struct ConsoleLinkBody {
  std::optional<std::string> expires_in;
};
BOOST_DESCRIBE_STRUCT(ConsoleLinkBody, (), (expires_in))

Status make_console_link(Call& call) {
  // Or a sign-in could renew itself for ever.
  if (call.principal.is_sign_in) return fail(Code::forbidden, "a link to the console needs an API key");
  const ConsoleLinkBody body = TRY(call.body<ConsoleLinkBody>());
  const Duration life = TRY(duration_field("expires_in", body.expires_in)).value_or(limits::kConsoleLinkTime);
  const tenants::ConsoleSignIns::Grant link = TRY(call.control.console.make_link(call.principal, life));
  // A browser sends no fragment to a server, so the code stays out of every log.
  return call.reply(
      201, {{"url", concat("/console/#sign-in=", link.secret)}, {"expires_at", to_rfc3339(link.expires_at)}});
}

}  // namespace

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

void add_account_routes(Routes& routes) {
  // The link has no more rights than its key.
  routes.add("POST", "/v1/console-links", {Access::list, On::any_node, make_console_link});
  routes.add("GET", "/v1/usage", {Access::list, On::any_node, [](Call& call) -> Status {
                                    return call.reply(200, TRY(usage_view(call, call.principal.tenant)));
                                  }});
}

}  // namespace space::api::native
