// The schema, as the scripts that lead to it from an empty database.
#pragma once

#include <span>
#include <string_view>

namespace space::control {

// Migration N is element N - 1.
std::span<const std::string_view> migrations();

}  // namespace space::control
