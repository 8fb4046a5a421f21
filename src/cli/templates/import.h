#pragma once

#include "cli/command.h"

namespace space::cli {

Command template_import_command();

}  // namespace space::cli
