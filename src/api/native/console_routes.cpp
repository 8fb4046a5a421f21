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

void add_console_routes(Routes& routes) {
  // The link has no more rights than its key.
  routes.add("POST", "/v1/console-links", {Access::list, On::any_node, make_console_link});
}

}  // namespace space::api::native
