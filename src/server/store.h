// The object store and the key ring, as the settings have them.
#pragma once

#include "keys/stored_key_ring.h"
#include "launcher/launcher.h"
#include "server/settings.h"

namespace space::server {

// Both take AWS's credentials from the AWS_* variables.
Result<std::unique_ptr<storage::ObjectStore>> open_store(const Settings& settings,
                                                         const launcher::Folders& folders);
keys::KeyRingOptions key_ring_options(const Settings& settings);

}  // namespace space::server
