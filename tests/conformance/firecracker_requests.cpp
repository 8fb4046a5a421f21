// Prints every request that the Firecracker driver can send, as a JSON array.
#include <iostream>

#include "base/limits.h"
#include "runtime/firecracker/requests.h"

int main() {
  using namespace space::runtime;
  using namespace space::runtime::firecracker;
  std::vector<Request> all = {state_request(),
                              configuration_request(),
                              pause_request(),
                              resume_request(),
                              restore_request(),
                              forget_changes_request(),
                              snapshot_request(SnapshotKind::full),
                              snapshot_request(SnapshotKind::diff)};
  const Size largest{.vcpus = space::limits::kMaxVcpus, .memory_mib = space::limits::kMaxMemoryMib};
  for (const RateLimits limits :
       {RateLimits{}, RateLimits{.disk_mib = 8000, .disk_operations = 500, .network_mib = 50}}) {
    for (const auto& some :
         {boot_requests({}, limits), boot_requests(largest, limits), limit_requests({}, limits)}) {
      all.insert(all.end(), some.begin(), some.end());
    }
  }
  std::cout << space::encode_json(all) << '\n';
}
