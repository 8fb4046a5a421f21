// Reads a text that a user saved: settings, a policy, a Dockerfile, a list or a key.
#pragma once

#include "base/files.h"

namespace space {

// Without a byte order mark. Fails with invalid for UTF-16, and with too_large past `limit`.
Result<std::string> read_user_text(int descriptor, size_t limit);
Result<std::string> read_user_file(const fs::path& path, size_t limit);

}  // namespace space
