#include "keys/sealed.h"

#include "base/digest.h"
#include "storage/cipher.h"
#include "storage/envelope.h"

namespace space::keys {
namespace {

constexpr std::string_view kSealedPurpose = "secrets";

}  // namespace

Result<Sealed> Sealed::make(storage::KeyRing& keys, std::string_view domain, std::string_view name,
                            std::string_view plain) {
  const storage::DataKey key = TRY(keys.current(domain));
  return Sealed{key.id,
                to_base64(storage::seal(storage::derive_key(key.secret, kSealedPurpose), plain, name))};
}

Result<storage::Secret> Sealed::open(storage::KeyRing& keys, std::string_view domain,
                                     std::string_view name) const {
  const storage::DataKey key = TRY(keys.find(domain, key_id));
  return storage::Secret(
      TRY(storage::unseal(storage::derive_key(key.secret, kSealedPurpose), TRY(from_base64(base64)), name)));
}

Result<storage::Secret> server_secret(db::Database& database, storage::KeyRing& keys, std::string_view name,
                                      const std::function<Result<std::string>()>& make) {
  const auto stored = [&] {
    return database.one<Sealed>(name, "SELECT record FROM server_secrets WHERE name = $1", {name});
  };
  if (const Result<Sealed> found = stored(); !found && found.error().code == Code::not_found) {
    const Sealed sealed = TRY(Sealed::make(keys, storage::kStructureDomain, name, TRY(make())));
    TRY(database.execute_durably("INSERT INTO server_secrets VALUES ($1, $2) ON CONFLICT DO NOTHING",
                                 {name, encode_json(sealed)}));
  }
  return TRY(stored()).open(keys, storage::kStructureDomain, name);
}

}  // namespace space::keys
