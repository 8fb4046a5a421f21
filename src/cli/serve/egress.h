#pragma once

#include "cli/settings.h"
#include "control/egress.h"

namespace space::cli {

// Reads the files that the settings name, so call it before root is dropped.
Result<control::EgressOptions> load_egress_options(const Settings& settings);

}  // namespace space::cli
