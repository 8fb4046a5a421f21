// What each tenant has used, by the hour.
#pragma once

#include "control/fleet.h"
#include "control/tenants.h"

namespace space::control {

struct TenantUsage {
  node::Holdings holdings;
  uint64_t stored_bytes = 0;
  node::Consumption consumed;
  uint64_t requests = 0;
};

// Safe from any thread.
class Meter {
 public:
  Meter(Database& database, node::Admission& admission, Fleet* fleet = nullptr)
      : database_(database), admission_(admission), fleet_(fleet) {}

  void count_request(const std::string& tenant);
  // Books what was used since the last call to the present hour.
  Status flush();
  // What it holds now, and what it used in the hours that begin in [since, until). `since` is rounded down.
  Result<TenantUsage> usage(const std::string& tenant, Timestamp since, Timestamp until);
  Result<node::Holdings> holdings(const std::string& tenant);
  Status forget_old();

 private:
  struct Unbooked {
    node::Consumption consumed;
    uint64_t requests = 0;
  };

  Database& database_;
  node::Admission& admission_;
  Fleet* fleet_;
  std::mutex mutex_;
  std::map<std::string, Unbooked> unbooked_;
};

}  // namespace space::control
