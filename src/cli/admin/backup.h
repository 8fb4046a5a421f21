#pragma once

#include "cli/api.h"
#include "cli/command.h"

namespace space::cli {

// Gives its size.
Result<uint64_t> download_backup(Api& api, int into);

Command admin_migrate_command();

}  // namespace space::cli
