#pragma once

#include "base/files.h"
#include "keys/stored_key_ring.h"

namespace space::keys {

// The key ring of `objects`, which must outlive it, under the master key in `file`. Makes the file (0600)
// if the store is new. Fails with failed_precondition if the file is missing or is not this store's.
Result<std::unique_ptr<StoredKeyRing>> open_local_key_ring(const fs::path& file,
                                                           storage::ObjectStore& objects,
                                                           const KeyRingOptions& options = {});

}  // namespace space::keys
