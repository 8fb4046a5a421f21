// Hashes and base64. For the host only: the guest agent does not link OpenSSL.
#pragma once

#include <string>
#include <string_view>

#include "base/result.h"

namespace space {

// The 32 raw bytes.
std::string sha256(std::string_view bytes);

std::string to_base64(std::string_view bytes);
Result<std::string> from_base64(std::string_view text);

}  // namespace space
