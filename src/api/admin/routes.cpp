#include "api/admin/routes.h"

namespace space::api::admin {
namespace {

Status verify(native::Call& call) {
  return call.reply(200, to_json(TRY(call.control.node.services().snapshots.store().verify())).as_object());
}

Status collect(native::Call& call) {
  return call.reply(200, to_json(TRY(call.control.node.collect())).as_object());
}

}  // namespace

void add_route(native::Routes& routes, std::string_view method, std::string_view path,
               native::Endpoint endpoint) {
  routes.add(method, concat("/admin/api/v1", path),
             [run = std::move(endpoint)](native::Call& call) -> Status {
               if (!call.principal.is_operator) return fail(Code::forbidden, "this needs an operator's key");
               return run(call);
             });
}

void add_routes(native::Routes& routes) {
  add_route(routes, "POST", "/store:verify", verify);
  add_route(routes, "POST", "/store:collect", collect);
}

}  // namespace space::api::admin
