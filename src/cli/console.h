#pragma once

#include "cli/command.h"

namespace space::cli {

Command console_command();

}  // namespace space::cli
