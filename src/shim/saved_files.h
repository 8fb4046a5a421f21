// What a guest has written to its disk, in one file that is whole or not there: gVisor's store of file
// contents, reflinked as it lies, then the three parts of its file system checkpoint, then the four lengths
// as 64-bit numbers.
#pragma once

#include <array>

#include "base/files.h"

namespace space::shim {

// Empty files for gVisor to fill: the manifest, the tree of folders, and the map of the store's pages.
struct FileListing {
  static Result<FileListing> make(const fs::path& folder);
  // Differs if the listing does, but not by its order, which gVisor leaves to chance.
  Result<size_t> digest() const;

  std::array<Fd, 3> parts;
};

// A file in that folder that has no name yet.
Result<Fd> unnamed_file(const fs::path& folder);

// The guest must stand still from the listing until this has returned.
Result<Fd> join_saved_files(const fs::path& folder, int store, const FileListing& listing);
// Makes it the folder's kSavedFilesName, on the disk.
Status publish_saved_files(const fs::path& folder, int saved);

// Writes the files that runsc restores from, whose names begin with `prefix`, and gives their paths.
Result<std::vector<fs::path>> split_saved_files(int saved, const fs::path& prefix);

}  // namespace space::shim
