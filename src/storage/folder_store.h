// An object store in a local folder.
#pragma once

#include "base/files.h"
#include "storage/object_store.h"

namespace space::storage {

// Each object is the file of its name below `root`.
Result<std::unique_ptr<ObjectStore>> open_folder_store(const fs::path& root);

}  // namespace space::storage
