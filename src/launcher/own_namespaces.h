// runsc builds a jail of its own, for which it must be root somewhere. So it gets a user namespace whose only
// user is the jail's, and the mount, PID and network namespaces that go with it. On the host it has no
// privilege.
#pragma once

#include "launcher/confine.h"

namespace space::launcher {

// Mounts the caller's PID namespace at /proc beneath `root`.
Status mount_processes(const fs::path& root);

// As fork(2), for root in a jail whose network namespace is new and empty. That becomes the sealed network,
// with a link to the child's. The child returns once all is in place.
Result<pid_t> fork_into_own_namespaces(User user);
// For that child. The host's root ends here.
Status become_root_of_own_namespaces();

}  // namespace space::launcher
