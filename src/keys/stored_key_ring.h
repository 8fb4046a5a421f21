#pragma once

#include <memory>

#include "keys/key_provider.h"
#include "storage/key_ring.h"
#include "storage/object_store.h"

namespace space::keys {

// How long an unwrapped key is used before its provider is asked again.
inline constexpr Duration kUnwrappedKeyTime = 60s;

// Keeps each domain's data key in `objects`, wrapped by `provider`. `objects` must outlive it.
std::unique_ptr<storage::KeyRing> make_stored_key_ring(storage::ObjectStore& objects,
                                                       std::unique_ptr<KeyProvider> provider,
                                                       Duration unwrapped_time = kUnwrappedKeyTime);

}  // namespace space::keys
