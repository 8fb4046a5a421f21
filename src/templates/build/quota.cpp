#include "templates/build/quota.h"

#include <thread>

#include "base/log.h"
#include "templates/build/builder.h"

namespace space::templates {
namespace {

constexpr Duration kQuotaLookPeriod = 200ms;

}  // namespace

Status BuildQuota::hold(const BuildJob& job, const snapshots::Resources& resources) {
  const std::string& tenant = job.network.tenant;
  const tenants::Holdings share{1, 1, resources.vcpu, resources.memory_mib};
  for (bool is_first = true;; is_first = false) {
    // Asked first, so that one which ends meanwhile is no reason to give up.
    const bool others_hold =
        TRY(database_.any("SELECT 1 FROM template_builds b JOIN shares ON holder = id WHERE b.tenant = $1 "
                          "AND ended_at = 0 AND id <> $2",
                          {tenant, job.id}));
    Status held = tenants::hold_share(database_, tenant, job.id, share, admission_.quota(tenant));
    if (held) admission_.account(tenant, job.id, share);
    if (held || held.error().code != Code::quota_exceeded || job.stop.stop_requested()) return held;
    // Two that each kept a share could wait for each other. One may also have begun since the question.
    release(job);
    if (!others_hold && !is_first) return held;
    if (others_hold && is_first) job.log(concat("waiting for another build: ", held.error().message));
    std::this_thread::sleep_for(kQuotaLookPeriod);
  }
}

void BuildQuota::release(const BuildJob& job) {
  admission_.account(job.network.tenant, job.id, {});
  log::if_failed(tenants::hold_share(database_, job.network.tenant, job.id, {}), job.id);
}

}  // namespace space::templates
