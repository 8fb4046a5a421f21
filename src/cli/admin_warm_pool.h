#pragma once

#include "cli/command.h"

namespace space::cli {

Command warm_pool_command();

}  // namespace space::cli
