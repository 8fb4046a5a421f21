// The files of the guest's system that the agent keeps. Root may have put a FIFO in the place of any.
#pragma once

#include "base/files.h"

namespace space::guest {

// Empty if it cannot be read.
std::string read_setting(const fs::path& path);
// Over the blocks that the file already has, which a full disk allows. Makes its folders.
Status overwrite(const fs::path& path, std::string_view bytes, mode_t mode = 0644);

}  // namespace space::guest
