#include "keys/sealing_key.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>

#include <memory>

#include "base/digest.h"

namespace space::keys {
namespace {

using storage::Secret;
using CurveKey = std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)>;

constexpr size_t kCurveBytes = 32;

CurveKey private_key(const Secret& secret) {
  return {
      EVP_PKEY_new_raw_private_key(EVP_PKEY_X25519, nullptr, raw(secret.reveal()), secret.reveal().size()),
      EVP_PKEY_free};
}

CurveKey sealing_key_of(const Secret& data_key) {
  return private_key(storage::derive_key(data_key, "sealing"));
}

Result<std::string> public_half(const CurveKey& key) {
  std::string bytes(kCurveBytes, '\0');
  size_t size = bytes.size();
  if (!key || EVP_PKEY_get_raw_public_key(key.get(), raw_out(bytes.data()), &size) != 1)
    return fail(Code::internal, "OpenSSL cannot make an X25519 key");
  return bytes;
}

Result<storage::DataKey> agree(const CurveKey& ours, std::string_view theirs, std::string id,
                               std::string_view recipient) {
  const CurveKey peer(EVP_PKEY_new_raw_public_key(EVP_PKEY_X25519, nullptr, raw(theirs), theirs.size()),
                      EVP_PKEY_free);
  const std::unique_ptr<EVP_PKEY_CTX, decltype(&EVP_PKEY_CTX_free)> agreement(
      EVP_PKEY_CTX_new(ours.get(), nullptr), EVP_PKEY_CTX_free);
  std::string bytes(kCurveBytes, '\0');
  size_t size = bytes.size();
  if (!peer || !agreement || EVP_PKEY_derive_init(agreement.get()) != 1 ||
      EVP_PKEY_derive_set_peer(agreement.get(), peer.get()) != 1 ||
      EVP_PKEY_derive(agreement.get(), raw_out(bytes.data()), &size) != 1) {
    return fail(Code::corrupt, "the sealed key ", printable(id), " is malformed");
  }
  const Secret key = storage::derive_key(Secret(std::move(bytes)), concat(id, '/', recipient));
  return storage::DataKey{.id = std::move(id), .secret = key};
}

}  // namespace

Result<std::string> public_sealing_key(const Secret& data_key) {
  return public_half(sealing_key_of(data_key));
}

Result<storage::DataKey> make_sealed_key(std::string_view data_key_id, std::string_view public_key) {
  const CurveKey once = private_key(storage::random_key());
  const std::string ours = TRY(public_half(once));
  return agree(once, public_key, concat("sealed-", data_key_id, '-', to_hex(ours)), public_key);
}

std::optional<std::string> opener_of(std::string_view key_id) {
  const std::vector<std::string_view> parts = split(key_id, '-');
  if (parts.size() != 3 || parts[0] != "sealed") return std::nullopt;
  return std::string(parts[1]);
}

Result<storage::DataKey> open_sealed_key(std::string_view key_id, const Secret& data_key) {
  const std::string digits(key_id.substr(key_id.rfind('-') + 1));
  std::string theirs(kCurveBytes, '\0');
  size_t size = 0;
  if (OPENSSL_hexstr2buf_ex(raw_out(theirs.data()), theirs.size(), &size, digits.c_str(), '\0') != 1)
    size = 0;
  theirs.resize(size);
  const CurveKey ours = sealing_key_of(data_key);
  const std::string recipient = TRY(public_half(ours));
  return agree(ours, theirs, std::string(key_id), recipient);
}

}  // namespace space::keys
