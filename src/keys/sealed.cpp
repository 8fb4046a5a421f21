#include "keys/sealed.h"

#include "base/digest.h"
#include "storage/cipher.h"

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

}  // namespace space::keys
