#pragma once

#include "db/database.h"
#include "keys/sealed.h"

namespace space::keys {

// A secret of the server's own, made on first use. It is sealed in the database, so every node has the same.
Result<storage::Secret> server_secret(db::Database& database, storage::KeyRing& keys, std::string_view name,
                                      const std::function<Result<std::string>()>& make);

}  // namespace space::keys
