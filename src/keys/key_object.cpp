#include "keys/key_object.h"

#include "base/digest.h"

namespace space::keys {
namespace {

Secret key_for_older(const Secret& newest) {
  return storage::derive_key(newest, "older");
}

template <typename T>
Result<T> as_damage(const std::string& name, Result<T> result) {
  if (!result && (result.error().code == Code::corrupt || result.error().code == Code::invalid))
    return storage::damaged(name, result.error().message);
  return result;
}

}  // namespace

void DomainKeys::add_key() {
  newest_id = concat(by_id.size() + 1);
  by_id.emplace(newest_id, storage::random_key());
}

Result<KeyObject> decode_key_object(const std::string& name, std::string_view text) {
  Result<KeyObject> object = decode_json<KeyObject>(text);
  if (!object) return storage::damaged(name, object.error().message);
  TRY(storage::check_version(name, object->version));
  return object;
}

Result<KeyObject> wrap_keys(const std::string& name, const DomainKeys& keys, KeyProvider& provider) {
  KeyObject object{.version = storage::kFormatVersion,
                   .provider = provider.name(),
                   .key_id = keys.newest_id,
                   .wrapped_at = now()};
  object.wrapped = to_base64(TRY(provider.wrap(keys.newest(), name)));
  for (const auto& [id, key] : keys.by_id) {
    if (id == keys.newest_id) continue;
    object.older[id] = to_base64(seal(key_for_older(keys.newest()), key.reveal(), concat(name, '/', id)));
  }
  return object;
}

Result<DomainKeys> unwrap_keys(const std::string& name, const KeyObject& object, KeyProvider& provider) {
  if (object.provider != provider.name()) {
    return fail(Code::failed_precondition, name, " is wrapped by the master key ", printable(object.provider),
                ", and this one is ", provider.name());
  }
  const std::string wrapped = TRY(as_damage(name, from_base64(object.wrapped)));
  const Secret newest = TRY(as_damage(name, provider.unwrap(wrapped, name)));
  if (newest.reveal().size() != storage::kKeyBytes) return storage::damaged(name, "it is not a key");
  DomainKeys keys{.newest_id = object.key_id};
  keys.by_id.emplace(object.key_id, newest);
  for (const auto& [id, text] : object.older) {
    const std::string sealed = TRY(as_damage(name, from_base64(text)));
    std::string key = TRY(as_damage(name, unseal(key_for_older(newest), sealed, concat(name, '/', id))));
    keys.by_id.emplace(id, Secret(std::move(key)));
  }
  return keys;
}

Result<std::string> wrap_customer_part(const std::string& name, const CustomerPart& part,
                                       KeyProvider& master) {
  return to_base64(TRY(master.wrap(Secret(encode_json(part)), concat(name, "/customer"))));
}

Result<CustomerPart> unwrap_customer_part(const std::string& name, std::string_view text,
                                          KeyProvider& master) {
  const std::string wrapped = TRY(as_damage(name, from_base64(text)));
  const Secret plain = TRY(as_damage(name, master.unwrap(wrapped, concat(name, "/customer"))));
  return decode_json<CustomerPart>(plain.reveal());
}

}  // namespace space::keys
