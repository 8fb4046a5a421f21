// Which name each synthetic address stands for. The table is the tenant's and not the sandbox's, so an answer
// that a guest has cached stays right in every fork and snapshot of it.
#pragma once

#include "control/database.h"
#include "gateway/policy/address.h"

namespace space::control {

class DnsNames {
 public:
  explicit DnsNames(Database& database) : database_(database) {}

  Result<gateway::IpAddress> address_of(const std::string& tenant, const gateway::HostName& name);
  Result<gateway::HostName> name_at(const std::string& tenant, const gateway::IpAddress& address);
  // Keeps those that each tenant asked for last.
  Status forget_old();

 private:
  Database& database_;
};

}  // namespace space::control
