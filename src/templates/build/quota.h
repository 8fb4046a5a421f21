// While its steps or its boot run, a build counts as one running sandbox of the tenant that asked for it.
#pragma once

#include "snapshots/record.h"
#include "tenants/admission.h"

namespace space::templates {

struct BuildJob;

// Safe from any thread.
class BuildQuota {
 public:
  BuildQuota(db::Database& database, tenants::Admission& admission)
      : database_(database), admission_(admission) {}

  // In place of what the build held. Waits for the tenant's other builds, which will end, but not for its
  // sandboxes: then it fails with quota_exceeded.
  Status hold(const BuildJob& job, const snapshots::Resources& resources);
  void release(const BuildJob& job);

 private:
  db::Database& database_;
  tenants::Admission& admission_;
};

}  // namespace space::templates
