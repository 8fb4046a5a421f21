#pragma once

#include "gateway/host/egress_host.h"
#include "server/settings.h"

namespace space::server {

// Reads the files that the settings name, so call it before root is dropped.
Result<gateway::EgressOptions> load_egress_options(const Settings& settings);

}  // namespace space::server
