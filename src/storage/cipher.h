// The product's symmetric cryptography: AES-256-GCM and HMAC-SHA-256, from OpenSSL.
#pragma once

#include <string>
#include <string_view>

#include "base/result.h"

namespace space::storage {

// Bytes that concat, the log and JSON do not accept, and that are wiped when dropped.
class Secret {
 public:
  Secret() = default;
  explicit Secret(std::string bytes) : bytes_(std::move(bytes)) {}
  Secret(const Secret&) = default;
  Secret& operator=(Secret other) {
    bytes_.swap(other.bytes_);
    return *this;
  }
  ~Secret();

  std::string_view reveal() const { return bytes_; }

 private:
  std::string bytes_;
};

inline constexpr size_t kKeyBytes = 32;

Secret random_key();
// The 32 raw bytes.
std::string keyed_hash(const Secret& key, std::string_view bytes);
// An independent key for each purpose.
Secret derive_key(const Secret& key, std::string_view purpose);

// A random nonce, the ciphertext and the tag. `binding` is not stored, but unseal must be given the same:
// name there whose bytes these are, and they cannot be passed off as another's.
std::string seal(const Secret& key, std::string_view plain, std::string_view binding);
// Fails with corrupt if the key, the bytes or the binding differ.
Result<std::string> unseal(const Secret& key, std::string_view sealed, std::string_view binding);

// Where storage gets its keys. A key domain is a name, such as a tenant's id, for data that shares keys.
// The operator's domain. It covers the shape of every snapshot and none of the content, so garbage is
// collected without any tenant's key.
inline constexpr std::string_view kStructureDomain = "_structure";

struct DataKey {
  std::string id;  // Stored beside what the key sealed.
  Secret secret;
};

// Safe from any thread.
class KeyRing {
 public:
  virtual ~KeyRing() = default;

  // The key for new data. A domain's first use makes it.
  virtual Result<DataKey> current(std::string_view domain) = 0;
  // The key that stored data names.
  virtual Result<DataKey> find(std::string_view domain, std::string_view key_id) = 0;
};

}  // namespace space::storage
