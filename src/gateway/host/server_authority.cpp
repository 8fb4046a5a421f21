#include "gateway/host/server_authority.h"

namespace space::gateway {

Result<Authority> server_authority(db::Database& database, storage::KeyRing& keys, std::string_view name,
                                   const std::optional<HostName>& only_below) {
  const auto generate = [&]() -> Result<std::string> {
    return encode_json(TRY(Authority::generate(only_below)));
  };
  const storage::Secret kept = TRY(keys::server_secret(database, keys, name, generate));
  return Authority::load(TRY(decode_json<Certificate>(kept.reveal())));
}

}  // namespace space::gateway
