// What each tenant has used, by the hour.
#pragma once

#include "tenants/admission.h"

namespace space::tenants {

struct TenantUsage {
  Holdings holdings;
  uint64_t stored_bytes = 0;
  Consumption consumed;
  uint64_t requests = 0;
};

// Safe from any thread.
class UsageMeter {
 public:
  UsageMeter(db::Database& database, Admission& admission) : database_(database), admission_(admission) {}

  void count_request(const std::string& tenant);
  // Books what was used since the last call to the present hour.
  Status flush();
  // What it holds now, and what it used in the hours that begin in [since, until). `since` is rounded down.
  Result<TenantUsage> usage(const std::string& tenant, Timestamp since, Timestamp until);
  Status forget_old();

 private:
  struct Unbooked {
    Consumption consumed;
    uint64_t requests = 0;
  };

  db::Database& database_;
  Admission& admission_;
  std::mutex mutex_;
  std::map<std::string, uint64_t> requests_;
  std::mutex flushing_;
  std::map<std::string, Unbooked> unbooked_;
};

}  // namespace space::tenants
