#include "control/egress.h"

#include "control/server_secret.h"

namespace space::control {
namespace {

constexpr std::string_view kAuthorityName = "gateway-authority";

// It is in the database, so that every node has the same and a guest can wake on any of them.
Result<gateway::Authority> open_authority(Database& database, storage::KeyRing& keys) {
  const storage::Secret text = TRY(server_secret(database, keys, kAuthorityName, []() -> Result<std::string> {
    return encode_json(TRY(gateway::Authority::generate()));
  }));
  return gateway::Authority::load(TRY(decode_json<gateway::Certificate>(text.reveal())));
}

// Its hosts stay bound, so that new requests are refused and not sent bare. But no open request has the
// bindings as they now are, and so each is cut.
void revoke(std::vector<gateway::Binding>& bindings) {
  for (gateway::Binding& binding : bindings) {
    binding.basic_user.reset();
    binding.prefix = "(deleted)";
  }
}

}  // namespace

class Egress::SandboxBackend final : public gateway::Backend {
 public:
  SandboxBackend(Egress& egress, std::string tenant, std::string sandbox_id)
      : egress_(egress), tenant_(std::move(tenant)), sandbox_id_(std::move(sandbox_id)) {}

  Result<gateway::RuleSet> rules() override {
    return egress_.rules_of(tenant_, TRY(egress_.ledger_.sandbox(tenant_, sandbox_id_)).network);
  }
  Result<std::string> secret(const gateway::Injection& injection) override {
    return std::string(trim(TRY(egress_.secrets.reveal(tenant_, injection)).reveal()));
  }
  Result<gateway::IpAddress> address_of(const gateway::HostName& name) override {
    return egress_.names.address_of(tenant_, name);
  }
  Result<gateway::HostName> name_at(const gateway::IpAddress& address) override {
    return egress_.names.name_at(tenant_, address);
  }
  void record(gateway::EgressRecord record) override { egress_.log.add(sandbox_id_, std::move(record)); }

 private:
  Egress& egress_;
  const std::string tenant_;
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
  gateway::Authority authority = TRY(context(open_authority(database, keys), "the gateways' authority"));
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
