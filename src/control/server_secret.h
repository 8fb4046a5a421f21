#pragma once

#include "control/secrets.h"
#include "gateway/host/authority.h"

namespace space::control {

// A secret of the server's own, made on first use. It is sealed in the database, so every node has the same.
Result<storage::Secret> server_secret(Database& database, storage::KeyRing& keys, std::string_view name,
                                      const std::function<Result<std::string>()>& make);

// A certificate authority that is kept in the same way. It may be limited to the names below one.
Result<gateway::Authority> server_authority(
    Database& database, storage::KeyRing& keys, std::string_view name,
    const std::optional<gateway::HostName>& only_below = std::nullopt);

}  // namespace space::control
