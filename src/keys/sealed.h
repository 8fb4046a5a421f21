#pragma once

#include "db/database.h"
#include "storage/cipher.h"

namespace space::keys {

// Bytes that are stored under one of a domain's data keys.
struct Sealed {
  std::string key_id;
  std::string base64;

  // `name` says whose bytes these are, so that they cannot be passed off as another's.
  static Result<Sealed> make(storage::KeyRing& keys, std::string_view domain, std::string_view name,
                             std::string_view plain);
  Result<storage::Secret> open(storage::KeyRing& keys, std::string_view domain, std::string_view name) const;
};
BOOST_DESCRIBE_STRUCT(Sealed, (), (key_id, base64))

// A secret of the server's own, made on first use. It is sealed in the database, so every node has the same.
Result<storage::Secret> server_secret(db::Database& database, storage::KeyRing& keys, std::string_view name,
                                      const std::function<Result<std::string>()>& make);

}  // namespace space::keys
