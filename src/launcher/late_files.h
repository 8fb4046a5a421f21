// Gives a snapshot to a jail that was built before it was known.
#pragma once

#include "launcher/process.h"
#include "launcher/wire.h"

namespace space::launcher {

// Mounts each descriptor read-only as the file of that name. The caller is left in the jail, and must exit.
Status mount_late_files(const HostProcess& keeper, const std::vector<JailFile>& names,
                        const Descriptors& files);

}  // namespace space::launcher
