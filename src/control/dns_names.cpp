#include "control/dns_names.h"

#include "gateway/limits.h"
#include "gateway/policy/synthetic.h"

namespace space::control {

Result<gateway::IpAddress> DnsNames::address_of(const std::string& tenant, const gateway::HostName& name) {
  constexpr uint32_t kAttempts = 16;
  for (uint32_t attempt = 0; attempt < kAttempts; ++attempt) {
    const gateway::IpAddress address = gateway::synthetic_address(name, attempt);
    const std::vector<Row> taken =
        TRY(database_.query("INSERT INTO dns_names VALUES ($1, $2, $3, $4) ON CONFLICT (tenant, address) "
                            "DO UPDATE SET used_at = $4 WHERE dns_names.name = $3 RETURNING name",
                            {tenant, address.text(), name.text(), now()}));
    if (!taken.empty()) return address;
  }
  return fail(Code::no_capacity, "there is no address left for ", name.text());
}

Result<gateway::HostName> DnsNames::name_at(const std::string& tenant, const gateway::IpAddress& address) {
  const std::vector<Row> rows = TRY(
      database_.query("UPDATE dns_names SET used_at = $3 WHERE tenant = $1 AND address = $2 RETURNING name",
                      {tenant, address.text(), now()}));
  if (rows.empty()) return fail(Code::not_found, "no name has the address ", address.text());
  return gateway::HostName::parse(rows[0].at(0));
}

Status DnsNames::forget_old() {
  const auto most = static_cast<int64_t>(limits::kTenantDnsNames);
  for (const Row& row :
       TRY(database_.query("SELECT tenant FROM dns_names GROUP BY tenant HAVING COUNT(*) > $1", {most}))) {
    TRY(database_.execute(
        "DELETE FROM dns_names WHERE tenant = $1 AND used_at <= "
        "(SELECT used_at FROM dns_names WHERE tenant = $1 ORDER BY used_at DESC LIMIT 1 OFFSET $2)",
        {row.at(0), most}));
  }
  return {};
}

}  // namespace space::control
