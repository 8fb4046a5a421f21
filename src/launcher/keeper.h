// The first process of a VMM's jail. It builds the jail, starts the VMM, gives up root, and then keeps the
// VMM's last output and its exit status. It needs neither the server nor the launcher.
#pragma once

#include <map>

#include "launcher/cgroups.h"
#include "launcher/confine.h"
#include "launcher/lease_clock.h"
#include "launcher/program_root.h"
#include "launcher/record.h"
#include "launcher/spare_networks.h"
#include "launcher/syscall_filter.h"
#include "launcher/wire.h"

namespace space::launcher {

struct KeeperPlan {
  std::string machine_id;
  Record record;
  Jail jail;
  ProgramRoot root;
  User server;
  std::map<JailFile, Fd> files;
  Descriptors inherited;
  const SpareNetworks* networks = nullptr;
  const SyscallFilter* firecracker_filter = nullptr;
  const SyscallFilter* gvisor_filter = nullptr;
  std::optional<LeaseClock> lease;
};

// A mount of just that file, not yet attached anywhere. The jail gets no more than the server already had.
// The two users matter only for what can be written.
Result<Fd> mount_of(JailFile name, int file, User server, User user);

// Returns once the VMM's program runs, or with the reason that it does not.
Status start_keeper(const KeeperPlan& plan, const Cgroups& cgroups, const SyscallFilter& filter);

}  // namespace space::launcher
