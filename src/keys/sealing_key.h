// Data keys that can be made without a domain's key, and found again only with it. Each comes from an X25519
// agreement between a key that is used once and the domain's sealing key, whose private half derives from
// the domain's data key.
#pragma once

#include <optional>

#include "storage/cipher.h"

namespace space::keys {

// The 32 raw bytes.
Result<std::string> public_sealing_key(const storage::Secret& data_key);

// Its id holds all that is needed to find it, so nothing else is stored.
Result<storage::DataKey> make_sealed_key(std::string_view data_key_id, std::string_view public_key);
// The id of the data key that opens it. Nothing for any other kind of id.
std::optional<std::string> opener_of(std::string_view key_id);
Result<storage::DataKey> open_sealed_key(std::string_view key_id, const storage::Secret& data_key);

}  // namespace space::keys
