#include "snapshots/record.h"

#include "base/fields.h"
#include "base/limits.h"

namespace space::snapshots {

Status check_resources(const Resources& resources, uint64_t image_bytes) {
  TRY(check_range("resources.vcpu", resources.vcpu, 1, limits::kMaxVcpus));
  TRY(check_range("resources.memory_mib", resources.memory_mib, limits::kMinMemoryMib,
                  limits::kMaxMemoryMib));
  return check_range("resources.disk_mib", resources.disk_mib, (image_bytes + kMiB - 1) / kMiB,
                     limits::kMaxDiskMib);
}

}  // namespace space::snapshots
