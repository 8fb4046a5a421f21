#include "server/egress.h"

#include "base/environment.h"
#include "base/user_text.h"
#include "http/tls.h"

namespace space::server {
namespace {

constexpr const char* kSystemAuthorities = "/etc/ssl/certs/ca-certificates.crt";

Result<gateway::Profiles> load_profiles(const std::string& file) {
  gateway::RuleSet trial;
  trial.profiles = TRY(gateway::read_profiles(file.empty() ? "{}" : TRY(read_user_file(file, kMiB))));
  for (const auto& [name, profile] : trial.profiles) {
    trial.policy.egress.allow = profile.destinations;
    TRY(context(gateway::Rules::compile(trial), "profile ", name));
  }
  return trial.profiles;
}

// Guests are given this text, so nothing but certificates may be in it.
Result<std::string> load_authorities(const std::string& file) {
  if (file.empty()) return "";
  std::string pem = TRY(read_user_file(file, kMiB)) + '\n';
  if (pem.contains("PRIVATE KEY")) return fail(Code::invalid, file, " holds a private key");
  TRY(http::TlsContext::client(pem));
  return pem;
}

}  // namespace

Result<gateway::EgressOptions> load_egress_options(const Settings& settings) {
  const auto secret = [](const char* name) { return storage::Secret(variable(name).value_or("")); };
  gateway::EgressOptions options{.dialer = {.egress_open_ranges = join(settings.egress_open_ranges, ","),
                                            .egress_resolver = settings.egress_resolver,
                                            .egress_proxy = settings.egress_proxy},
                                 .sources = {.vault_address = settings.vault_address,
                                             .vault_secret_prefix = settings.vault_secret_prefix,
                                             .vault_token = secret("VAULT_TOKEN"),
                                             .aws_secret_prefix = settings.aws_secret_prefix,
                                             .aws_secrets_endpoint = settings.aws_secrets_endpoint,
                                             .aws_access_key_id = variable("AWS_ACCESS_KEY_ID").value_or(""),
                                             .aws_secret_access_key = secret("AWS_SECRET_ACCESS_KEY"),
                                             .aws_session_token = secret("AWS_SESSION_TOKEN")}};
  TRY(gateway::Dialer::make(options.dialer));
  options.profiles = TRY(context(load_profiles(settings.egress_profiles_file), "egress_profiles_file"));
  options.extra_cas_pem = TRY(context(load_authorities(settings.egress_ca_file), "egress_ca_file"));
  options.system_cas_pem = TRY(context(read_file(kSystemAuthorities), "install ca-certificates"));
  return options;
}

}  // namespace space::server
