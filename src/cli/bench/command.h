#pragma once

#include "cli/command.h"

namespace space::cli {

Command bench_command();

}  // namespace space::cli
