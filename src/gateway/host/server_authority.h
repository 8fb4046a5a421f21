#pragma once

#include "gateway/host/authority.h"
#include "keys/server_secret.h"

namespace space::gateway {

// A certificate authority that is kept as a secret of the server's. It may be limited to the names below one.
Result<Authority> server_authority(db::Database& database, storage::KeyRing& keys, std::string_view name,
                                   const std::optional<HostName>& only_below = std::nullopt);

}  // namespace space::gateway
