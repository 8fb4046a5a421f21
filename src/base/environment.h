#pragma once

#include <cstdlib>
#include <optional>
#include <string>

namespace space {

// Of this process. An empty variable counts as unset.
inline std::optional<std::string> variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

}  // namespace space
