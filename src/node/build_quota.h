// While its steps or its boot run, a build counts as one running sandbox of the tenant that asked for it.
#pragma once

#include <condition_variable>
#include <mutex>
#include <set>

#include "node/records.h"

namespace space::node {

class Admission;
struct BuildJob;

// Safe from any thread.
class BuildQuota {
 public:
  explicit BuildQuota(Admission& admission) : admission_(admission) {}

  // In place of what the build held. Waits for the tenant's other builds, which will end, but not for its
  // sandboxes: then it fails with quota_exceeded.
  Status hold(const BuildJob& job, const Resources& resources);
  void release(const BuildJob& job);

 private:
  void release_locked(const BuildJob& job);

  Admission& admission_;
  std::mutex mutex_;
  std::condition_variable_any released_;
  std::map<std::string, std::set<std::string>> builds_by_tenant_;
};

}  // namespace space::node
