#include "api/native/routes.h"
#include "api/native/views.h"
#include "sandboxes/requests/rules.h"

namespace space::api::native {
namespace {

struct PortBody {
  std::string protocol = "tcp";
  std::string visibility = "private";
};
BOOST_DESCRIBE_STRUCT(PortBody, (), (protocol, visibility))

Status set_open(Call& call, bool open) {
  const uint16_t port = parse_integer<uint16_t>(call.parameter("port")).value_or(0);
  if (port == 0) return invalid_field("port", "must be from 1 to 65535");
  const auto body = TRY(call.body<PortBody>());
  if (body.protocol != "tcp") return invalid_field("protocol", "must be tcp");
  if (body.visibility != "private") {
    return invalid_field("visibility", "must be private: a port is reached through a port session");
  }
  return call.reply_once([&]() -> Result<json::object> {
    const auto exposure =
        TRY(call.control.sandboxes.set_port_open(call.principal, call.sandbox_id(), port, open));
    return json::object{{"exposure", view(exposure)}};
  });
}

Status list_ports(Call& call) {
  const sandboxes::SandboxRecord sandbox = TRY(call.sandbox())->record();
  json::array exposures;
  for (const sandboxes::Exposure& exposure : sandbox.exposures) exposures.push_back(view(exposure));
  return call.reply(200, {{"exposures", std::move(exposures)}});
}

}  // namespace

void add_port_routes(Routes& routes) {
  routes.add("GET", under_sandbox("/ports"), {Access::read, On::owner, list_ports});
  routes.add("POST", under_sandbox("/ports/{port}/open"),
             {Access::write, On::runner, [](Call& call) { return set_open(call, true); }});
  routes.add("POST", under_sandbox("/ports/{port}/close"),
             {Access::write, On::runner, [](Call& call) { return set_open(call, false); }});
}

}  // namespace space::api::native
