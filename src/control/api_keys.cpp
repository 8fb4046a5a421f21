#include "control/api_keys.h"

#include "base/digest.h"
#include "base/ids.h"

namespace space::control {
namespace {

constexpr std::string_view kPrefix = "spk_";
constexpr std::string_view kE2bPrefix = "e2b_";
constexpr std::string_view kOperatorRole = "operator";

// The key is random and long, so a fast hash is enough.
std::string hash_of(std::string_view key) {
  return to_hex(sha256(key.substr(kPrefix.size())));
}

}  // namespace

Result<std::string> ApiKeys::create_operator_key() {
  std::string key = concat(kPrefix, to_hex(random_bytes(20)));
  TRY(database_.transaction(Survives::host_crash, [&] {
    return database_.execute(
        "INSERT INTO api_keys (id, tenant, hash, role, created_at) VALUES ($1, $2, $3, $4, $5)",
        {new_id("key_"), kDefaultTenant, hash_of(key), kOperatorRole, now()});
  }));
  return key;
}

Result<Principal> ApiKeys::authenticate(std::string_view key) {
  if (key.starts_with(kPrefix) || key.starts_with(kE2bPrefix)) {
    const auto rows =
        TRY(database_.query("SELECT tenant, id, role FROM api_keys WHERE hash = $1", {hash_of(key)}));
    if (!rows.empty()) return Principal{rows[0][0], rows[0][1], rows[0][2] == kOperatorRole};
  }
  return fail(Code::unauthorized, "the API key is missing or unknown; `space env` prints this server's");
}

}  // namespace space::control
