#include "api/access.h"

namespace space::api {

using control::Access;

Access access_of(std::string_view method, std::string_view pattern) {
  static const std::map<std::string, Access> kKnown = {
      {"GET /v1/sandboxes", Access::list},
      {"GET /v1/sandboxes/{sandbox_id}", Access::list},
      {"GET /v1/sandboxes/{sandbox_id}/snapshots", Access::list},
      {"GET /v1/snapshots", Access::list},
      {"GET /v1/snapshots/{snapshot_id}", Access::list},
      {"GET /v1/operations/{operation_id}", Access::list},
      {"GET /v1/operations/{operation_id}/events", Access::list},
      {"GET /v1/usage", Access::list},
      {"POST /v1/console-links", Access::list},  // The link has no more rights than its key.
      {"POST /v1/sandboxes/{sandbox_id}/files:stat", Access::read},
      {"POST /v1/sandboxes/{sandbox_id}/files:list", Access::read},
      {"POST /v1/sandboxes/{sandbox_id}/files:read", Access::read},
      {"DELETE /v1/sandboxes/{sandbox_id}", Access::remove},
      {"DELETE /v1/snapshots/{snapshot_id}", Access::remove},
      // E2B's.
      {"GET /sandboxes", Access::list},
      {"GET /v2/sandboxes", Access::list},
      {"GET /snapshots", Access::list},
      {"GET /sandboxes/{sandbox_id}", Access::list},
      {"GET /sandboxes/metrics", Access::read},
      {"GET /sandboxes/{sandbox_id}/metrics", Access::read},
      {"GET /sandboxes/{sandbox_id}/logs", Access::read},
      {"GET /v2/sandboxes/{sandbox_id}/logs", Access::read},
      {"GET /templates/{template_id}/builds/{build_id}/status", Access::read},
      {"DELETE /templates/{template_id}", Access::remove},
      {"GET /secrets", Access::read},
      {"GET /secrets/{secret_id}", Access::read},
      {"GET /templates", Access::read},
      {"GET /v2/templates", Access::read},
      {"GET /templates/{template_id}", Access::read},
      {"GET /templates/{template_id}/tags", Access::read},
      {"GET /templates/aliases/{template_id}", Access::read},
      {"DELETE /sandboxes/{sandbox_id}", Access::remove},
  };
  if (pattern.starts_with("/admin/") || pattern == "/metrics") return Access::operate;
  if (const auto known = kKnown.find(concat(method, ' ', pattern)); known != kKnown.end())
    return known->second;
  return method == "GET" && pattern.starts_with("/v1/") ? Access::read : Access::write;
}

bool changes_something(std::string_view method, Access access) {
  return method != "GET" && access != Access::read;
}

}  // namespace space::api
