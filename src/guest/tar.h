// Folders as tar archives, streamed, with the rights of the calling thread. FIFOs, sockets and devices are
// left out both ways.
#pragma once

#include "guest/file_ops.h"

namespace space::guest {

// Names are relative to the folder.
Status pack_folder(const fs::path& folder, const Sink& sink);

// Writes nothing outside the folder, whatever the archive's names and links say. Ignores its owners.
Status unpack_into(const fs::path& folder, const Source& source);

}  // namespace space::guest
