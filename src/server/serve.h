#pragma once

#include "base/result.h"
#include "server/settings.h"

namespace space::server {

// Runs the server until it is told to stop.
Status serve(const Settings& settings);

}  // namespace space::server
