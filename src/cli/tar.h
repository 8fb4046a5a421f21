// A folder's contents as a tar stream.
#pragma once

#include "base/files.h"
#include "http/client.h"

namespace space::cli {

// Files, folders and symbolic links; anything else is skipped, with a word on stderr.
Status pack_folder(const fs::path& folder, const ByteSink& sink);
// Each under its name, and a folder without what it holds.
Status pack_files(const std::map<std::string, fs::path>& files, const ByteSink& sink);

// Plain or compressed.
bool is_tar_archive(const fs::path& path);

// For an archive from a guest: nothing is written outside `folder`, and no owner, device or set-id bit is
// made. It changes the working folder meanwhile, so no other thread may use a relative path.
Status unpack_into(const fs::path& folder, const ByteSource& source);

// From where the descriptor stands to its end.
Status copy_from(int descriptor, const ByteSink& sink);

}  // namespace space::cli
