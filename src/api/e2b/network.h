// E2B's network settings, to and from a policy and a sandbox's port settings.
#pragma once

#include "api/e2b/routes.h"

namespace space::api::e2b {

struct Transform {
  std::map<std::string, std::string> headers;
};
BOOST_DESCRIBE_STRUCT(Transform, (), (headers))

struct HostRule {
  Transform transform;
};
BOOST_DESCRIBE_STRUCT(HostRule, (), (transform))

struct NetworkBody {
  std::vector<std::string> allowOut;
  std::vector<std::string> denyOut;
  std::map<std::string, std::vector<HostRule>> rules;
  bool allow_internet_access = true;
  std::optional<json::value> egressProxy;
  std::optional<json::value> dnsServers;
  // E2B has neither of these. Its SDKs cannot send them, so the sandbox's metadata can stand in.
  std::optional<std::string> tlsInterception;
  std::optional<std::vector<std::string>> tlsInterceptionExemptions;
  // Only a create has these.
  std::optional<bool> allowPublicTraffic;
  bool exposeLocalhostPorts = true;
  std::vector<uint16_t> httpsPorts;
  std::optional<std::string> maskRequestHost;

  // E2B's clients always send allow_internet_access, so its default says nothing.
  bool states_egress() const { return !allow_internet_access || !allowOut.empty() || !denyOut.empty(); }
  // Nothing, if it asks for no more than the default.
  Result<std::optional<gateway::Policy>> policy(const Call& call, const json::object& metadata) const;
  Result<sandboxes::PortSettings> ports() const;
};
BOOST_DESCRIBE_STRUCT(NetworkBody, (),
                      (allowOut, denyOut, rules, allow_internet_access, egressProxy, dnsServers,
                       tlsInterception, tlsInterceptionExemptions, allowPublicTraffic, exposeLocalhostPorts,
                       httpsPorts, maskRequestHost))

// How a header's value names a secret, before the name and "}".
inline constexpr std::string_view kSecretPlaceholder = "${e2b.secrets.";

// E2B's names have no case, and those of the native API do.
Result<gateway::SecretRecord> secret_named(const Call& call, const std::string& name);

json::object network_view(const sandboxes::SandboxRecord& sandbox);

}  // namespace space::api::e2b
