// The pool holds machines' and snapshots' files, on a filesystem where a copy shares its blocks.
#pragma once

#include "base/files.h"

namespace space::launcher {

// Makes `pool` a folder that can reflink. If its own filesystem cannot, that is by mounting the sparse XFS
// file `image`, and the answer is true. `devices` is a folder for a device node.
Result<bool> open_pool(const fs::path& pool, const fs::path& image, const fs::path& devices);

// Writes out what is pending. Of an image, it also punches out every free block.
Status trim_pool(const fs::path& pool, bool is_image);

}  // namespace space::launcher
