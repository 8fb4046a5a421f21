// The pool holds machines' and snapshots' files, on a filesystem where a copy shares its blocks.
#pragma once

#include <optional>

#include "launcher/pool_image.h"

namespace space::launcher {

// Makes `pool` a folder that can reflink. If its own filesystem cannot, that is by mounting the XFS file
// `image`, which is yet to be secured. `devices` is a folder for a device node.
Result<std::optional<PoolImage>> open_pool(const fs::path& pool, const fs::path& image,
                                           const fs::path& devices);

}  // namespace space::launcher
