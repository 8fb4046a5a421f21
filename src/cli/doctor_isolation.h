// `space doctor --isolation` has a root guest of the running server try for a file and for listeners that
// this command has set up itself. It aims at nothing else.
#pragma once

#include "cli/command.h"

namespace space::cli {

// Gives the exit code.
Result<int> check_isolation(const Arguments& arguments);

}  // namespace space::cli
