// The labels that users put on sandboxes and secrets.
#pragma once

#include "base/json.h"

namespace space {

Status check_metadata(const json::object& metadata);
// A value as filters and text-only clients see it.
std::string metadata_text(const json::value& value);

}  // namespace space
