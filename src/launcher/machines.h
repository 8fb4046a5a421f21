// The launcher's verbs. They keep nothing in memory, so a new launcher carries on where a killed one stopped.
#pragma once

#include <map>

#include "launcher/cgroups.h"
#include "launcher/data_folder.h"
#include "launcher/program_root.h"
#include "launcher/record.h"
#include "launcher/spare_networks.h"
#include "launcher/syscall_filter.h"
#include "launcher/timer_threads.h"
#include "launcher/wire.h"

namespace space::launcher {

class Jails {
 public:
  // Does once all that is the same for every machine.
  static Result<Jails> open(const DataFolder& data, const Options& options);

  // Only for a process with one thread.
  Result<Descriptors> perform(const Errand& request, Descriptors descriptors) const;

  const Cgroups& cgroups() const { return cgroups_; }
  const SpareNetworks& networks() const { return networks_; }
  TimerThreads new_timer_threads() const { return {records_, cgroups_}; }

 private:
  Status change_pool(const Errand& request) const;
  Status start_vmm(const Errand& request, const Record& record, Descriptors descriptors) const;
  Result<Descriptors> open_address_space(const std::string& machine_id, const HostProcess& keeper) const;
  Status destroy(const std::string& machine_id, const Record& record) const;

  fs::path records_;
  Folders folders_;
  std::optional<PoolImage> pool_image_;
  User server_;
  bool leased_ = false;
  Cgroups cgroups_;
  SpareNetworks networks_;
  SyscallFilter vmm_filter_;
  SyscallFilter firecracker_filter_;
  SyscallFilter gvisor_filter_;
  std::map<Program, Result<ProgramRoot>> roots_;
};

}  // namespace space::launcher
