// The pool holds machines' and snapshots' files, on a filesystem where a copy shares its blocks.
#pragma once

#include <optional>

#include "launcher/pool_image.h"

namespace space::launcher {

// Makes `pool` a folder that can reflink. If its own filesystem cannot, that is by mounting the XFS file
// `image`, which is yet to be secured. `devices` is a folder for a device node.
Result<std::optional<PoolImage>> open_pool(const fs::path& pool, const fs::path& image,
                                           const fs::path& devices);

// A pool that VMs of an earlier version still use keeps that version's mount option `discard`, by which XFS
// would punch free blocks out of the image. So its loop device refuses them, which outlasts the mount unless
// it is undone. Does nothing to any other pool.
Status pass_discards(const PoolImage& image, bool pass);

}  // namespace space::launcher
