// The seam between a key ring and whoever holds a master key: this server, Vault or KMS.
#pragma once

#include "storage/cipher.h"

namespace space::keys {

using storage::seal;
using storage::Secret;
using storage::unseal;

// Holds a master key, which it never gives out, and wraps data keys with it. Safe from any thread.
class KeyProvider {
 public:
  virtual ~KeyProvider() = default;

  // Names the master key without revealing it, as "<kind>:<which>". Stored beside what it wraps.
  virtual std::string name() const = 0;
  // `binding` says whose key this is; unwrap fails unless it is given the same.
  virtual Result<std::string> wrap(const Secret& key, std::string_view binding) = 0;
  virtual Result<Secret> unwrap(std::string_view wrapped, std::string_view binding) = 0;
};

}  // namespace space::keys
