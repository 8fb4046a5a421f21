// Where storage gets its keys. A key domain is a name, such as a tenant's id, for data that shares keys.
#pragma once

#include "storage/cipher.h"

namespace space::storage {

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
