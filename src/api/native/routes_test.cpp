#include "api/native/routes.h"

#include <gmock/gmock.h>

#include <set>
#include <string>

namespace space::api::native {
namespace {

// Each is a lower-case method, a space and a path.
using Operations = std::set<std::string>;

Operations documented(bool on_data_plane) {
  Operations operations;
  for (const auto& path : openapi().at("paths").as_object()) {
    for (const auto& operation : path.value().as_object()) {
      if (operation.value().as_object().contains("x-space-plane") != on_data_plane) continue;
      operations.insert(concat(operation.key(), " /v1", path.key()));
    }
  }
  return operations;
}

Operations routed(const Routes& routes) {
  Operations operations;
  for (const Routes::Route& route : routes.routes()) {
    std::string path = route.pattern.text();
    if (const size_t dots = path.find("..."); dots != std::string::npos) path.erase(dots, 3);
    const std::string methods =
        route.method == "*" ? "get post put patch delete options" : to_lower(route.method);
    for (const std::string_view method : split(methods, ' ')) operations.insert(concat(method, ' ', path));
  }
  return operations;
}

TEST(NativeRoutes, AreExactlyThoseOfTheOpenApiDocument) {
  EXPECT_THAT(routed(control_plane_routes()), ::testing::ContainerEq(documented(false)));
  EXPECT_THAT(routed(data_plane_routes()), ::testing::ContainerEq(documented(true)));
}

TEST(NativeRoutes, NoneIsHiddenByAnEarlierOne) {
  for (const Routes& routes : {control_plane_routes(), data_plane_routes()}) {
    for (const Routes::Route& route : routes.routes()) {
      EXPECT_EQ(routes.find(route.method, route.pattern.text()).route, &route) << route.pattern.text();
    }
  }
}

}  // namespace
}  // namespace space::api::native
