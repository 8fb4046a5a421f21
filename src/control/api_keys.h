#pragma once

#include "control/database.h"

namespace space::control {

inline constexpr std::string_view kDefaultTenant = "default";

// Who is asking.
struct Principal {
  std::string tenant;
  std::string key_id;
  bool is_operator = false;
};

// A key is "spk_" and 40 hex digits; only its hash is stored. E2B's SDKs insist on their own prefix, so the
// same digits after "e2b_" are the same key.
class ApiKeys {
 public:
  explicit ApiKeys(Database& database) : database_(database) {}

  Result<std::string> create_operator_key();
  // Fails with unauthorized.
  Result<Principal> authenticate(std::string_view key);

 private:
  Database& database_;
};

}  // namespace space::control
