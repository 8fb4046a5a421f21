#include "api/route_tables.h"

#include "api/admin/routes.h"
#include "api/e2b/routes.h"
#include "api/native/routes.h"
#include "tenants/gate.h"

namespace space::api {
namespace {

using native::Access;
using native::On;
using native::Routes;

constexpr std::string_view kE2bKeyHeader = "X-API-KEY";

Status list_routes(native::Call& call);

const Routes& routes_of(bool for_e2b) {
  static const Routes kE2b = e2b::control_plane_routes();
  static const Routes kNative = [] {
    Routes routes = native::control_plane_routes();
    admin::add_routes(routes);
    routes.add("GET", admin::under_admin("/routes"), {Access::operate, On::any_node, list_routes});
    return routes;
  }();
  return for_e2b ? kE2b : kNative;
}

Status list_routes(native::Call& call) {
  json::array listed;
  for (const bool for_e2b : {false, true}) {
    for (const Routes::Route& route : routes_of(for_e2b).routes()) {
      if (route.target.access == Access::keyless) continue;
      listed.push_back(
          json::object{{"method", route.method},
                       {"path", route.pattern.text()},
                       {"dialect", for_e2b ? "e2b" : "native"},
                       {"least_role", tenants::role_name(tenants::least_role(route.target.access))}});
    }
  }
  return call.reply_list(listed);
}

}  // namespace

std::string_view route_path(const http::Request& request) {
  const std::string_view path = request.path;
  return path.starts_with("/api/") ? path.substr(4) : path;
}

bool is_for_e2b(const http::Request& request) {
  const auto knows = [&](bool for_e2b) {
    const Routes::Match match = find_control_route(request, for_e2b);
    return match.route != nullptr || !match.other_methods.empty();
  };
  if (route_path(request).starts_with("/v1/")) return false;
  return knows(true) || (request.headers.get(kE2bKeyHeader) && !knows(false));
}

std::string_view api_key_of(const http::Request& request, bool for_e2b) {
  const auto e2b_key = for_e2b ? request.headers.get(kE2bKeyHeader) : std::nullopt;
  return e2b_key.value_or(native::bearer_token(request));
}

Routes::Match find_control_route(const http::Request& request, bool for_e2b) {
  return routes_of(for_e2b).find(request.method, route_path(request));
}

}  // namespace space::api
