#include "api/e2b/network.h"

#include <boost/algorithm/string/replace.hpp>

#include "api/e2b/replies.h"

namespace space::api::e2b {
namespace {

constexpr std::string_view kAllTraffic = "0.0.0.0/0";

Result<gateway::Destination> destination_of(std::string_view field, const std::string& text) {
  gateway::Destination destination = TRY(context(gateway::parse_destination(text), field));
  if (destination.profile || destination.ports || destination.protocol)
    return invalid_field(field, concat("has '", printable(text), "', which is no address, range or domain"));
  return destination;
}

bool is_name(const gateway::Destination& destination) {
  return destination.domain || destination.wildcard_domain;
}

Result<gateway::Egress> egress_of(const NetworkBody& body) {
  // A refused connection fails, as on E2B, where a 403 would pass for success.
  gateway::Egress egress{
      .default_action = body.allow_internet_access ? gateway::Action::allow : gateway::Action::deny,
      .precedence = gateway::Action::allow,
      .refusal = gateway::RefusalStyle::reset};
  for (const std::string& text : body.denyOut) {
    const gateway::Destination denied = TRY(destination_of("denyOut", text));
    if (is_name(denied)) return invalid_field("denyOut", "takes only addresses and ranges");
    if (text == kAllTraffic) {
      egress.default_action = gateway::Action::deny;
    } else {
      egress.deny.push_back(denied);
    }
  }
  for (const std::string& text : body.allowOut) {
    gateway::Destination allowed = TRY(destination_of("allowOut", text));
    if (is_name(allowed) && egress.default_action == gateway::Action::allow)
      return invalid_field("allowOut", concat("limits nothing unless denyOut has ", kAllTraffic));
    egress.allow.push_back(allowed);
    allowed.protocol = gateway::Transport::udp;
    if (!is_name(allowed)) egress.allow.push_back(allowed);
  }
  return egress;
}

Status add_interception(const NetworkBody& body, const json::object& metadata, gateway::Policy& policy) {
  const auto label = [&](std::string_view key) -> std::optional<std::string> {
    const json::value* value = metadata.if_contains(key);
    if (value == nullptr || !value->is_string()) return std::nullopt;
    return std::string(value->get_string());
  };
  if (const auto choice = body.tlsInterception ? body.tlsInterception : label("spaceport.tls_interception"))
    policy.tls_interception = TRY(context(gateway::parse_switch(*choice), "tlsInterception"));
  const std::string hosts = body.tlsInterceptionExemptions ? join(*body.tlsInterceptionExemptions, ",")
                                                           : label("spaceport.tls_exempt").value_or("");
  if (hosts.empty()) return {};
  auto& exempt = policy.tls_interception_exemptions.emplace();
  for (const std::string_view host : split(hosts, ','))
    exempt.push_back(TRY(destination_of("tlsInterceptionExemptions", std::string(trim(host)))));
  return {};
}

Result<std::string> header_value_of(const Call& call, const std::string& value) {
  const size_t mark = value.find(kSecretPlaceholder);
  if (mark == std::string::npos) return value;
  if (value.find('}', mark) != value.size() - 1)
    return invalid_field("rules", "can have one secret in a header, at the end of its value");
  const size_t start = mark + kSecretPlaceholder.size();
  const std::string name = value.substr(start, value.size() - 1 - start);
  const Result<gateway::SecretRecord> secret = secret_named(call, name);
  if (!secret && secret.error().code == Code::not_found)
    return invalid_field("rules", concat("names the secret '", printable(name), "', and there is none"));
  if (!secret) return Failure(secret.error());
  return concat(value.substr(0, mark), gateway::kSecretMark, secret->name, '}');
}

Result<gateway::HeaderRule> header_rule_of(const Call& call, const std::string& host,
                                           const std::vector<HostRule>& rules) {
  gateway::HeaderRule merged{.host = host};
  for (const HostRule& rule : rules) {
    for (const auto& [name, value] : rule.transform.headers) {
      if (value.contains("${e2b.identity.")) return not_offered("workload identity");
      merged.headers[name] = TRY(header_value_of(call, value));
    }
  }
  return merged;
}

json::array destinations_view(const std::vector<gateway::Destination>& destinations) {
  json::array texts;
  for (const gateway::Destination& to : destinations) {
    if (to.protocol == gateway::Transport::udp) continue;
    for (const auto& text : {to.ip, to.cidr, to.domain, to.wildcard_domain, to.profile}) {
      if (text) texts.emplace_back(*text);
    }
  }
  return texts;
}

}  // namespace

Result<gateway::SecretRecord> secret_named(const Call& call, const std::string& name) {
  gateway::Secrets& secrets = call.control.egress.secrets;
  Result<gateway::SecretRecord> exact = secrets.get(call.principal.tenant, name);
  if (exact || exact.error().code != Code::not_found) return exact;
  return secrets.get(call.principal.tenant, to_lower(name));
}

Result<std::optional<gateway::Policy>> NetworkBody::policy(const Call& call,
                                                           const json::object& metadata) const {
  if (egressProxy) return not_offered("a sandbox's own egress proxy");
  if (dnsServers) return not_offered("a sandbox's own DNS servers");
  if (!states_egress() && rules.empty()) return std::nullopt;
  gateway::Policy made;
  made.egress = TRY(egress_of(*this));
  TRY(add_interception(*this, metadata, made));
  std::vector<gateway::HeaderRule> header_rules;
  for (const auto& [host, host_rules] : rules)
    header_rules.push_back(TRY(header_rule_of(call, host, host_rules)));
  if (!header_rules.empty()) made.header_rules = std::move(header_rules);
  return made;
}

Result<sandboxes::PortSettings> NetworkBody::ports() const {
  if (httpsPorts.size() > limits::kListedPorts)
    return invalid_field("httpsPorts", concat("lists at most ", limits::kListedPorts));
  const std::string mask = maskRequestHost.value_or("");
  if (!mask.empty())
    TRY(context(gateway::parse_authority(boost::replace_all_copy(mask, "${PORT}", "1")), "maskRequestHost"));
  return sandboxes::PortSettings{allowPublicTraffic.value_or(true), exposeLocalhostPorts, httpsPorts,
                                 mask.empty() ? std::nullopt : maskRequestHost};
}

json::object network_view(const sandboxes::SandboxRecord& sandbox) {
  json::object view{{"allowPublicTraffic", sandbox.ports.is_public},
                    {"exposeLocalhostPorts", sandbox.ports.reaches_loopback}};
  if (sandbox.ports.host_mask) view["maskRequestHost"] = *sandbox.ports.host_mask;
  if (!sandbox.ports.tls_ports.empty()) view["httpsPorts"] = to_json(sandbox.ports.tls_ports);
  if (!sandbox.network.policy) return view;

  const gateway::Policy& policy = *sandbox.network.policy;
  json::array denied = destinations_view(policy.egress.deny);
  if (policy.egress.default_action == gateway::Action::deny) denied.emplace_back(kAllTraffic);
  if (!denied.empty()) view["denyOut"] = std::move(denied);
  if (!policy.egress.allow.empty()) view["allowOut"] = destinations_view(policy.egress.allow);
  if (policy.tls_interception) view["tlsInterception"] = enum_name(*policy.tls_interception);
  if (policy.tls_interception_exemptions)
    view["tlsInterceptionExemptions"] = destinations_view(*policy.tls_interception_exemptions);
  if (!policy.header_rules) return view;
  std::map<std::string, std::vector<HostRule>> rules;
  for (gateway::HeaderRule rule : *policy.header_rules) {
    for (auto& [name, value] : rule.headers)
      boost::replace_all(value, gateway::kSecretMark, kSecretPlaceholder);
    rules[rule.host].push_back({{std::move(rule.headers)}});
  }
  view["rules"] = to_json(rules);
  return view;
}

}  // namespace space::api::e2b
