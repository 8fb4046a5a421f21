#pragma once

#include "cli/command.h"

namespace space::cli {

Command template_build_command();
// `space admin template`, whose builds are for all tenants.
Command admin_template_command();

}  // namespace space::cli
