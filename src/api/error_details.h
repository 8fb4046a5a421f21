#pragma once

#include "base/result.h"

namespace space::api {

// Empty if the error has no such detail.
inline std::string_view detail_of(const Error& error, const std::string& key) {
  const auto found = error.details.find(key);
  return found == error.details.end() ? std::string_view() : found->second;
}

}  // namespace space::api
