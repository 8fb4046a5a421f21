#include "gateway/policy/policy.h"

#include <set>

#include "base/json.h"
#include "base/socket.h"
#include "gateway/limits.h"

namespace space::gateway {
namespace {

// Anybody can have an account at these, so an upload to one would be a way out.
Profiles built_in_profiles() {
  const auto hosts = [](const Names& names, const std::vector<uint16_t>& ports) {
    Profile profile{.downloads_only = true};
    for (const std::string& name : names) profile.destinations.push_back({.domain = name, .ports = ports});
    return profile;
  };
  return {
      {"pypi", hosts({"pypi.org", "files.pythonhosted.org"}, {443})},
      {"npm", hosts({"registry.npmjs.org", "registry.yarnpkg.com"}, {443})},
      {"debian", hosts({"deb.debian.org", "security.debian.org"}, {80, 443})},
      {"github", hosts({"github.com", "api.github.com", "codeload.github.com", "raw.githubusercontent.com",
                        "objects.githubusercontent.com", "release-assets.githubusercontent.com"},
                       {443})},
  };
}

}  // namespace

Result<Policy> read_policy(const json::value& document) {
  if (json::serialize(document).size() > limits::kPolicyBytes) {
    return fail(Code::too_large, "a network policy is at most ", limits::kPolicyBytes, " bytes");
  }
  TRY(check_known_fields<Policy>(document));
  Policy policy;
  const json::value* egress = document.is_object() ? document.get_object().if_contains("egress") : nullptr;
  if (egress != nullptr && !egress->is_null()) policy.egress.default_action.reset();
  TRY(read_json(document, policy));
  return policy;
}

json::value write_policy(Policy policy) {
  if (policy.tls_interception == Switch::off && policy.egress.default_action == Action::allow)
    policy.tls_interception.reset();
  return without_nulls(to_json(policy));
}

Names credential_references(const Policy& policy) {
  std::set<std::string> ids;
  if (!policy.network_credential_rules) return {};
  for (const CredentialRule& rule : *policy.network_credential_rules) {
    for (const CredentialHeader& header : rule.credential_header_bindings) {
      ids.insert(header.credential_reference_id);
    }
  }
  return {ids.begin(), ids.end()};
}

Result<Destination> parse_destination(std::string_view text) {
  if (text.contains("://")) {
    return fail(Code::invalid, "'", printable(text), "' is a URL: give its host alone, such as example.com");
  }
  Destination destination;
  if (text.starts_with("udp:")) {
    destination.protocol = Transport::udp;
    text.remove_prefix(4);
  }
  std::string host(text);
  if (text.contains(':') && !Cidr::parse(text)) {
    const Endpoint endpoint = TRY(Endpoint::parse(text));
    host = endpoint.host;
    destination.ports = {endpoint.port};
  }
  if (IpAddress::parse(host)) {
    destination.ip = host;
  } else if (host.contains('/')) {
    TRY(Cidr::parse(host));
    destination.cidr = host;
  } else if (host.contains('.')) {
    const HostPattern pattern = TRY(HostPattern::parse(host));
    (pattern.is_wildcard() ? destination.wildcard_domain : destination.domain) = pattern.text();
  } else {
    destination.profile = host;
  }
  return destination;
}

Result<Switch> parse_switch(std::string_view text) {
  if (text != "on" && text != "off")
    return fail(Code::invalid, "'", printable(text), "' is neither on nor off");
  return text == "on" ? Switch::on : Switch::off;
}

Result<Profiles> read_profiles(std::string_view document) {
  using Lists = std::map<std::string, json::value>;
  Profiles profiles = built_in_profiles();
  for (const auto& [name, list] : TRY(decode_json<Lists>(document))) {
    auto destinations = TRY(context(from_strict_json<std::vector<Destination>>(list), "profile ", name));
    profiles[name] = {.destinations = std::move(destinations)};
  }
  return profiles;
}

}  // namespace space::gateway
