#pragma once

#include "control/secrets.h"

namespace space::control {

// A secret of the server's own, made on first use. It is sealed in the database, so every node has the same.
Result<storage::Secret> server_secret(Database& database, storage::KeyRing& keys, std::string_view name,
                                      const std::function<Result<std::string>()>& make);

}  // namespace space::control
