// A template's id is its name, and a build's is the UUID within its own.
#pragma once

#include "api/e2b/routes.h"

namespace space::api::e2b {

// E2B's names may begin with "<team>/", and are the same in any case. Their tags are not.
inline std::string own_reference(const Call& call, std::string_view given) {
  if (const std::string team = call.principal.tenant + '/'; given.starts_with(team))
    given.remove_prefix(team.size());
  const std::string_view name = given.substr(0, given.find(':'));
  return concat(to_lower(name), given.substr(name.size()));
}

// A built-in template has no build, and clients insist on a UUID.
inline std::string build_uuid(std::string_view build_id) {
  if (build_id.empty()) return "00000000-0000-0000-0000-000000000000";
  return std::string(build_id.substr(templates::kBuildIdPrefix.size()));
}

}  // namespace space::api::e2b
