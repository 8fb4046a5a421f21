#include "node/build_quota.h"

#include "node/admission.h"
#include "node/builder.h"

namespace space::node {
namespace {

SandboxRecord build_as_sandbox(const BuildJob& job, const Resources& resources) {
  return {.id = job.id,
          .tenant = job.network.tenant,
          .origin = {.resources = resources},
          .state = State::running};
}

}  // namespace

Status BuildQuota::hold(const BuildJob& job, const Resources& resources) {
  const SandboxRecord wanted = build_as_sandbox(job, resources);
  std::unique_lock lock(mutex_);
  std::set<std::string>& builds = builds_by_tenant_[wanted.tenant];
  Status admitted = admission_.admit(wanted);
  if (!admitted) {
    // Two that each kept a share could wait for each other.
    release_locked(job);
    if (!builds.empty()) job.log(concat("waiting for another build: ", admitted.error().message));
    released_.wait(lock, job.stop, [&] {
      admitted = admission_.admit(wanted);
      return admitted.has_value() || builds.empty();
    });
  }
  if (admitted) builds.insert(job.id);
  return admitted;
}

void BuildQuota::release(const BuildJob& job) {
  const std::scoped_lock lock(mutex_);
  release_locked(job);
}

void BuildQuota::release_locked(const BuildJob& job) {
  if (builds_by_tenant_[job.network.tenant].erase(job.id) == 0) return;
  admission_.forget(build_as_sandbox(job, {}));
  released_.notify_all();
}

}  // namespace space::node
