#include "storage/cipher.h"

#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <climits>
#include <cstdlib>
#include <memory>

#include "base/digest.h"
#include "base/ids.h"

namespace space::storage {
namespace {

constexpr size_t kNonceBytes = 12;
constexpr size_t kTagBytes = 16;

enum class Direction : uint8_t { decrypt, encrypt };
using Context = std::unique_ptr<EVP_CIPHER_CTX, decltype(&EVP_CIPHER_CTX_free)>;

// These calls fail only without memory, or when the caller broke the contract.
void require(bool holds) {
  if (!holds) std::abort();
}

int length_of(std::string_view bytes) {
  require(bytes.size() <= INT_MAX);
  return static_cast<int>(bytes.size());
}

Context run_gcm(Direction direction, const Secret& key, std::string_view nonce, std::string_view binding,
                std::string_view from, char* to) {
  // Looking it up takes locks, and as long as encrypting some kilobytes.
  static const EVP_CIPHER* const cipher = EVP_CIPHER_fetch(nullptr, "AES-256-GCM", nullptr);
  Context gcm(EVP_CIPHER_CTX_new(), EVP_CIPHER_CTX_free);
  int written = 0;
  require(cipher != nullptr && gcm && key.reveal().size() == kKeyBytes &&
          EVP_CipherInit_ex(gcm.get(), cipher, nullptr, raw(key.reveal()), raw(nonce),
                            static_cast<int>(direction)) == 1 &&
          EVP_CipherUpdate(gcm.get(), nullptr, &written, raw(binding), length_of(binding)) == 1 &&
          EVP_CipherUpdate(gcm.get(), raw_out(to), &written, raw(from), length_of(from)) == 1);
  return gcm;
}

bool finish_gcm(const Context& gcm) {
  unsigned char unused = 0;
  int written = 0;
  return EVP_CipherFinal_ex(gcm.get(), &unused, &written) == 1;
}

}  // namespace

Secret::~Secret() {
  OPENSSL_cleanse(bytes_.data(), bytes_.size());
}

Secret random_key() {
  return Secret(random_bytes(kKeyBytes));
}

std::string keyed_hash(const Secret& key, std::string_view bytes) {
  std::string hash(kKeyBytes, '\0');
  require(HMAC(EVP_sha256(), key.reveal().data(), length_of(key.reveal()), raw(bytes), bytes.size(),
               raw_out(hash.data()), nullptr) != nullptr);
  return hash;
}

Secret derive_key(const Secret& key, std::string_view purpose) {
  return Secret(keyed_hash(key, purpose));
}

std::string seal(const Secret& key, std::string_view plain, std::string_view binding) {
  std::string sealed = random_bytes(kNonceBytes);
  sealed.resize(kNonceBytes + plain.size() + kTagBytes);
  const Context gcm = run_gcm(Direction::encrypt, key, sealed, binding, plain, &sealed[kNonceBytes]);
  require(finish_gcm(gcm) && EVP_CIPHER_CTX_ctrl(gcm.get(), EVP_CTRL_GCM_GET_TAG, kTagBytes,
                                                 &sealed[sealed.size() - kTagBytes]) == 1);
  return sealed;
}

Result<std::string> unseal(const Secret& key, std::string_view sealed, std::string_view binding) {
  if (sealed.size() < kNonceBytes + kTagBytes) return fail(Code::corrupt, "it is cut short");
  std::string plain(sealed.size() - kNonceBytes - kTagBytes, '\0');
  std::string tag(sealed.substr(sealed.size() - kTagBytes));
  const Context gcm = run_gcm(Direction::decrypt, key, sealed, binding,
                              sealed.substr(kNonceBytes, plain.size()), plain.data());
  require(EVP_CIPHER_CTX_ctrl(gcm.get(), EVP_CTRL_GCM_SET_TAG, kTagBytes, tag.data()) == 1);
  if (!finish_gcm(gcm)) return fail(Code::corrupt, "it was altered, or sealed with another key");
  return plain;
}

}  // namespace space::storage
