#include "keys/stored_key_ring.h"

#include <map>
#include <mutex>

#include "base/digest.h"
#include "base/json.h"
#include "base/limits.h"
#include "storage/envelope.h"

namespace space::keys {
namespace {

using storage::DataKey;

constexpr std::string_view kFirstKeyId = "1";
constexpr size_t kKeyObjectBytes = 64 * kKiB;

struct KeyObject {
  uint32_t version = 0;
  std::string provider;
  std::string wrapped;  // Base64.
};
BOOST_DESCRIBE_STRUCT(KeyObject, (), (version, provider, wrapped))

std::string object_name(std::string_view domain, std::string_view key_id) {
  return concat(storage::kKeysFolder, '/', domain, '/', key_id);
}

class StoredKeyRing final : public storage::KeyRing {
 public:
  StoredKeyRing(storage::ObjectStore& objects, std::unique_ptr<KeyProvider> provider, Duration unwrapped_time)
      : objects_(objects), provider_(std::move(provider)), unwrapped_time_(unwrapped_time) {}

  Result<DataKey> current(std::string_view domain) override {
    TRY(storage::check_plain_name("the key domain", domain));
    const std::string name = object_name(domain, kFirstKeyId);
    // A key that is missing beside its data is lost, and a new one would hide that.
    if (!TRY(load(name)) && !TRY(has_data(domain))) TRY(create(name));
    return find(domain, kFirstKeyId);
  }

  Result<DataKey> find(std::string_view domain, std::string_view key_id) override {
    const std::string name = object_name(domain, key_id);
    if (!storage::check_object_name(name)) return fail(Code::corrupt, "no key is named ", printable(name));
    const std::optional<Secret> secret = TRY(load(name));
    if (!secret) return storage::damaged(name, "this key is missing; restore it from a backup of the store");
    return DataKey{.id = std::string(key_id), .secret = *secret};
  }

 private:
  struct Unwrapped {
    Secret secret;
    Deadline expires;
  };

  Result<bool> has_data(std::string_view domain) {
    const bool is_structure = domain == storage::kStructureDomain;
    const std::string folder = concat(storage::kPacksFolder, is_structure ? "" : concat('/', domain));
    return !TRY(objects_.list(folder)).empty();
  }

  // Of several that race, the first wins, and all then read its key.
  Status create(const std::string& name) {
    const std::string wrapped = TRY(provider_->wrap(storage::random_key(), name));
    const KeyObject object{
        .version = storage::kFormatVersion, .provider = provider_->name(), .wrapped = to_base64(wrapped)};
    Status created = objects_.create(name, encode_json(object));
    return !created && created.error().code == Code::already_exists ? Status() : created;
  }

  Result<std::optional<Secret>> load(const std::string& name) {
    {
      const std::scoped_lock lock(mutex_);
      std::erase_if(unwrapped_, [now = Steady::now()](const auto& key) { return key.second.expires <= now; });
      if (const auto found = unwrapped_.find(name); found != unwrapped_.end()) return found->second.secret;
    }
    const Deadline expires = after(unwrapped_time_);
    Result<std::string> text = objects_.get(name, 0, kKeyObjectBytes);
    if (!text && text.error().code == Code::not_found) return std::nullopt;
    if (!text) return Failure(text.error());
    Secret secret = TRY(unwrap(name, *text));
    const std::scoped_lock lock(mutex_);
    unwrapped_[name] = {.secret = secret, .expires = expires};
    return secret;
  }

  Result<Secret> unwrap(const std::string& name, std::string_view text) {
    const Result<KeyObject> object = decode_json<KeyObject>(text);
    if (!object) return storage::damaged(name, object.error().message);
    TRY(storage::check_version(name, object->version));
    if (object->provider != provider_->name()) {
      return fail(Code::failed_precondition, name, " is wrapped by the master key ",
                  printable(object->provider), ", and this one is ", provider_->name());
    }
    const Result<std::string> wrapped = from_base64(object->wrapped);
    if (!wrapped) return storage::damaged(name, wrapped.error().message);
    Result<Secret> secret = provider_->unwrap(*wrapped, name);
    if (!secret && secret.error().code == Code::corrupt)
      return storage::damaged(name, secret.error().message);
    if (secret && secret->reveal().size() != storage::kKeyBytes)
      return storage::damaged(name, "it is not a key");
    return context(std::move(secret), "unwrap ", name);
  }

  storage::ObjectStore& objects_;
  const std::unique_ptr<KeyProvider> provider_;
  const Duration unwrapped_time_;
  std::mutex mutex_;
  std::map<std::string, Unwrapped> unwrapped_;
};

}  // namespace

std::unique_ptr<storage::KeyRing> make_stored_key_ring(storage::ObjectStore& objects,
                                                       std::unique_ptr<KeyProvider> provider,
                                                       Duration unwrapped_time) {
  return std::make_unique<StoredKeyRing>(objects, std::move(provider), unwrapped_time);
}

}  // namespace space::keys
