#pragma once

#include "base/files.h"
#include "keys/key_provider.h"
#include "storage/key_ring.h"
#include "storage/object_store.h"

namespace space::keys {

// The key ring of `objects`, which must outlive it, under the master key in `file`. Makes the file (0600)
// if the store is new. Fails with failed_precondition if the file is missing or is not this store's.
Result<std::unique_ptr<storage::KeyRing>> open_local_key_ring(const fs::path& file,
                                                              storage::ObjectStore& objects);

}  // namespace space::keys
