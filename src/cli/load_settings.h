// Every described member of Settings is a flag, a variable and a key of the file. A member may be a string,
// a number, a bool or a vector of strings.
#pragma once

#include "cli/command.h"
#include "server/settings.h"

namespace space::cli {

// One for each setting, and --config.
std::vector<Option> setting_options();

Result<server::Settings> load_settings(const Arguments& arguments);

}  // namespace space::cli
