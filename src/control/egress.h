// What stands behind every gateway: the rules, secrets, names and log of its sandbox, from the database.
#pragma once

#include "control/dns_names.h"
#include "control/egress_log.h"
#include "control/secrets.h"
#include "control/sql_ledger.h"
#include "node/network.h"

namespace space::control {

struct EgressOptions {
  gateway::DialerOptions dialer;
  gateway::Profiles profiles;
  std::string system_cas_pem;
  std::string extra_cas_pem;  // Trusted by gateways and by guests.
  keys::SecretSourceOptions sources;
};

class Egress final : public node::Network {
 public:
  // Makes the gateways' authority on first use.
  static Result<std::unique_ptr<Egress>> open(const EgressOptions& options, Database& database,
                                              SqlLedger& ledger, storage::KeyRing& keys,
                                              launcher::Launcher& launcher);

  gateway::Supervisor& gateways() override { return gateways_; }
  std::shared_ptr<gateway::Backend> backend(const std::string& tenant,
                                            const std::string& sandbox_id) override;
  const std::string& trusted_cas() const override { return trusted_cas_; }

  Result<gateway::RuleSet> rules_of(const std::string& tenant, const node::NetworkSettings& settings);

  Secrets secrets;
  EgressLog log;
  DnsNames names;

 private:
  class SandboxBackend;

  Egress(const EgressOptions& options, Database& database, SqlLedger& ledger, storage::KeyRing& keys,
         launcher::Launcher& launcher, gateway::Services services);

  SqlLedger& ledger_;
  gateway::Profiles profiles_;
  std::string trusted_cas_;
  gateway::Supervisor gateways_;
};

// What the gateways of a tenant's sandboxes and of its builds have in common.
class TenantBackend : public gateway::Backend {
 public:
  Result<std::string> secret(const gateway::Injection& injection) override;
  Result<gateway::IpAddress> address_of(const gateway::HostName& name) override;
  Result<gateway::HostName> name_at(const gateway::IpAddress& address) override;

 protected:
  TenantBackend(Egress& all, std::string owner) : egress_(all), tenant_(std::move(owner)) {}

  Egress& egress() const { return egress_; }
  const std::string& tenant() const { return tenant_; }

 private:
  Egress& egress_;
  const std::string tenant_;
};

}  // namespace space::control
