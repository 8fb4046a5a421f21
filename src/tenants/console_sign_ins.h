// How a browser comes by a key's rights without ever holding the key.
//
// A link's code works once: it becomes a token, which ApiKeys takes in place of the key for as long as both
// last. Only hashes are stored, and nothing is kept in memory, so any replica can serve any step.
#pragma once

#include "tenants/api_keys.h"

namespace space::limits {

inline constexpr Duration kConsoleLinkTime = 10min;
inline constexpr Duration kLongestConsoleLinkTime = 24h;
inline constexpr Duration kConsoleSignInTime = 12h;

}  // namespace space::limits

namespace space::tenants {

inline constexpr std::string_view kConsoleTokenPrefix = "spc_";

// Of a code or a token. It covers the prefix, so that neither can stand for the other.
std::string console_hash_of(std::string_view secret);

class ConsoleSignIns {
 public:
  struct Grant {
    std::string secret;
    Timestamp expires_at;
  };

  explicit ConsoleSignIns(db::Database& database) : database_(database) {}

  Result<Grant> make_link(const Principal& principal, Duration life);
  // Fails with unauthorized.
  Result<Grant> redeem(std::string_view code);
  Status sign_out(std::string_view token);
  Status forget_old();

 private:
  db::Database& database_;
};

}  // namespace space::tenants
