#include "keys/server_secret.h"
#include "storage/envelope.h"

namespace space::keys {

Result<storage::Secret> server_secret(db::Database& database, storage::KeyRing& keys, std::string_view name,
                                      const std::function<Result<std::string>()>& make) {
  const auto stored = [&] {
    return database.one<Sealed>(name, "SELECT record FROM server_secrets WHERE name = $1", {name});
  };
  if (const Result<Sealed> found = stored(); !found && found.error().code == Code::not_found) {
    const Sealed sealed = TRY(Sealed::make(keys, storage::kStructureDomain, name, TRY(make())));
    TRY(database.transaction(db::Survives::host_crash, [&] {
      return database.execute("INSERT INTO server_secrets VALUES ($1, $2) ON CONFLICT DO NOTHING",
                              {name, encode_json(sealed)});
    }));
  }
  return TRY(stored()).open(keys, storage::kStructureDomain, name);
}

}  // namespace space::keys
