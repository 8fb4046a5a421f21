#pragma once

#include "base/result.h"
#include "cli/settings.h"

namespace space::cli {

// Runs the server until it is told to stop.
Status serve(const Settings& settings);

}  // namespace space::cli
