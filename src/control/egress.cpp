#include "control/egress.h"

#include "control/server_secret.h"

namespace space::control {
namespace {

constexpr std::string_view kAuthorityName = "gateway-authority";

// Its hosts stay bound, so that new requests are refused and not sent bare. But no open request has the
// bindings as they now are, and so each is cut.
void revoke(std::vector<gateway::Binding>& bindings) {
  for (gateway::Binding& binding : bindings) {
    binding.basic_user.reset();
    binding.prefix = "(deleted)";
  }
}

}  // namespace

Result<std::string> TenantBackend::secret(const gateway::Injection& injection) {
  return std::string(trim(TRY(egress_.secrets.reveal(tenant_, injection)).reveal()));
}

Result<gateway::IpAddress> TenantBackend::address_of(const gateway::HostName& name) {
  return egress_.names.address_of(tenant_, name);
}

Result<gateway::HostName> TenantBackend::name_at(const gateway::IpAddress& address) {
  return egress_.names.name_at(tenant_, address);
}

class Egress::SandboxBackend final : public TenantBackend {
 public:
  SandboxBackend(Egress& all, std::string owner, std::string sandbox_id)
      : TenantBackend(all, std::move(owner)), sandbox_id_(std::move(sandbox_id)) {}

  Result<gateway::RuleSet> rules() override {
    return egress().rules_of(tenant(), TRY(egress().ledger_.sandbox(tenant(), sandbox_id_)).network);
  }
  void record(gateway::EgressRecord record) override { egress().log.add(sandbox_id_, std::move(record)); }

 private:
  const std::string sandbox_id_;
};

Egress::Egress(const EgressOptions& options, Database& database, SqlLedger& ledger, storage::KeyRing& keys,
               launcher::Launcher& launcher, gateway::Services services)
    : secrets(database, keys, options.sources),
      log(database, keys),
      names(database),
      ledger_(ledger),
      profiles_(options.profiles),
      trusted_cas_(services.authority.certificate_pem() + options.extra_cas_pem),
      gateways_(launcher, std::move(services)) {}

Result<std::unique_ptr<Egress>> Egress::open(const EgressOptions& options, Database& database,
                                             SqlLedger& ledger, storage::KeyRing& keys,
                                             launcher::Launcher& launcher) {
  gateway::Dialer dialer = TRY(gateway::Dialer::make(options.dialer));
  gateway::Authority authority =
      TRY(context(server_authority(database, keys, kAuthorityName), "the gateways' authority"));
  gateway::Services services{std::move(dialer), std::move(authority),
                             concat(options.system_cas_pem, '\n', options.extra_cas_pem)};
  return std::unique_ptr<Egress>(new Egress(options, database, ledger, keys, launcher, std::move(services)));
}

std::shared_ptr<gateway::Backend> Egress::backend(const std::string& tenant, const std::string& sandbox_id) {
  return std::make_shared<SandboxBackend>(*this, tenant, sandbox_id);
}

Result<gateway::RuleSet> Egress::rules_of(const std::string& tenant, const node::NetworkSettings& settings) {
  gateway::RuleSet rules{.policy = settings.policy.value_or(gateway::Policy{}), .profiles = profiles_};
  for (const std::string& name : settings.secrets) {
    SecretRecord secret = TRY(secrets.get_even_if_deleted(tenant, name));
    if (secret.is_deleted()) revoke(secret.bindings);
    rules.secrets.push_back({name, std::move(secret.bindings)});
  }
  return rules;
}

}  // namespace space::control
