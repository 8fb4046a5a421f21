// The host's cache holds things that are slow to make. Each entry is a folder, and one that exists is whole.
#pragma once

#include <functional>
#include <string_view>

#include "base/files.h"

namespace space {

using Progress = std::function<void(std::string_view step)>;

// Unless `entry` exists, has `fill` write into an empty folder beside it, and then gives that folder its
// name. Of the processes and threads that ask at once, one fills and the others wait for it.
Status ensure_cached(const fs::path& entry, const std::function<Status(const fs::path& folder)>& fill,
                     const Progress& progress);

}  // namespace space
