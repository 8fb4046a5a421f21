// Deleting a file leaves its bytes on the disk, where any sandbox of the template could read them.
#pragma once

#include "base/result.h"

namespace space::templates {

// Erases from an ext4 image all that belongs to no file: free blocks and inodes, files that were deleted
// while open, blocks that were only reserved, and the journal, which must need no recovery. A guest wrote the
// image, so only the unpacker's jail may call this.
Status erase_deleted_data(int disk);

}  // namespace space::templates
