// The network policy as users write it: plain data. Rules (rules.h) validates it and decides by it.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "gateway/policy/address.h"

namespace space::gateway {

enum class Action : uint8_t { allow, deny };
BOOST_DESCRIBE_ENUM(Action, allow, deny)

enum class Switch : uint8_t { off, on };
BOOST_DESCRIBE_ENUM(Switch, off, on)

// What a refused HTTP or HTTPS client gets: a 403 that says why, or a broken connection.
enum class RefusalStyle : uint8_t { explain, reset };
BOOST_DESCRIBE_ENUM(RefusalStyle, explain, reset)

using Names = std::vector<std::string>;

// Exactly one of the first five, narrowed by the rest.
struct Destination {
  std::optional<std::string> ip;
  std::optional<std::string> cidr;
  std::optional<std::string> domain;
  std::optional<std::string> wildcard_domain;
  std::optional<std::string> profile;
  std::optional<std::vector<uint16_t>> ports;
  std::optional<Transport> protocol;  // Without it, an allow rule is for TCP and a deny rule for both.
  std::optional<Names> methods;
  std::optional<Names> path_prefixes;
  std::optional<bool> websocket;
  std::optional<uint64_t> max_upload_bytes;
};
BOOST_DESCRIBE_STRUCT(Destination, (),
                      (ip, cidr, domain, wildcard_domain, profile, ports, protocol, methods, path_prefixes,
                       websocket, max_upload_bytes))

struct Egress {
  std::optional<Action> default_action;  // Required, since either guess could be the wrong one.
  std::vector<Destination> allow;
  std::vector<Destination> deny;
  std::optional<Action> precedence;  // The list that wins when both match: deny, unless this says allow.
  std::optional<RefusalStyle> refusal;
};
BOOST_DESCRIBE_STRUCT(Egress, (), (default_action, allow, deny, precedence, refusal))

struct CredentialDestination {
  std::string exact_host;
  uint16_t port = 443;
  std::optional<std::string> path_prefix;
};
BOOST_DESCRIBE_STRUCT(CredentialDestination, (), (exact_host, port, path_prefix))

struct CredentialHeader {
  std::string header_name;
  std::string credential_reference_id;
};
BOOST_DESCRIBE_STRUCT(CredentialHeader, (), (header_name, credential_reference_id))

struct CredentialRule {
  std::string rule_id;
  CredentialDestination destination;
  std::vector<CredentialHeader> credential_header_bindings;
  std::optional<Names> supported_http_methods;
};
BOOST_DESCRIBE_STRUCT(CredentialRule, (),
                      (rule_id, destination, credential_header_bindings, supported_http_methods))

// A header rule's value may end in this, a secret's name and "}".
inline constexpr std::string_view kSecretMark = "${secret:";

// Sets headers on HTTPS requests. It grants no access.
struct HeaderRule {
  std::string host;
  std::optional<uint16_t> port;
  std::map<std::string, std::string> headers;
};
BOOST_DESCRIBE_STRUCT(HeaderRule, (), (host, port, headers))

struct PolicyLimits {
  std::optional<uint32_t> connections;
  std::optional<uint64_t> bytes_per_second;
  std::optional<uint32_t> dns_queries_per_second;
};
BOOST_DESCRIBE_STRUCT(PolicyLimits, (), (connections, bytes_per_second, dns_queries_per_second))

// As made, this is the default policy: the public internet.
struct Policy {
  std::string version = "v1";
  Egress egress{.default_action = Action::allow};
  std::optional<Switch> tls_interception;  // Without it, on for names if the policy denies by default.
  std::optional<std::vector<Destination>> tls_interception_exemptions;
  std::optional<std::vector<CredentialRule>> network_credential_rules;
  std::optional<std::vector<HeaderRule>> header_rules;
  std::optional<PolicyLimits> limits;
};
BOOST_DESCRIBE_STRUCT(Policy, (),
                      (version, egress, tls_interception, tls_interception_exemptions,
                       network_credential_rules, header_rules, limits))

// Checks the shape alone. An unknown field is an error.
Result<Policy> read_policy(const json::value& document);
json::value write_policy(Policy policy);
// The ids that its credential rules name, each once.
Names credential_references(const Policy& policy);

// "pypi", "example.com", "*.example.com:443", "192.0.2.0/24" or "udp:time.example.com:123".
Result<Destination> parse_destination(std::string_view text);

// "on" or "off".
Result<Switch> parse_switch(std::string_view text);

struct Profile {
  std::vector<Destination> destinations;
  bool downloads_only = false;  // As an allow rule, wherever requests are read.
};
BOOST_DESCRIBE_STRUCT(Profile, (), (destinations, downloads_only))

using Profiles = std::map<std::string, Profile>;

// The built-in profiles, and over them those of `document`, a JSON object of lists of destinations.
Result<Profiles> read_profiles(std::string_view document = "{}");

}  // namespace space::gateway
