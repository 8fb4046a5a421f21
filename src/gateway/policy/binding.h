// Where a secret may go, and in what form.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gateway/policy/policy.h"

namespace space::gateway {

struct Binding {
  std::string host;  // A domain, or "*.domain".
  uint16_t port = 443;
  std::string header;
  std::optional<std::string> prefix;      // Such as "Bearer ".
  std::optional<std::string> basic_user;  // Makes the secret the password of Basic authentication.
  std::optional<Names> methods;
  std::optional<std::string> path_prefix;

  std::string header_value(std::string_view secret) const;
  bool operator==(const Binding&) const = default;
};
BOOST_DESCRIBE_STRUCT(Binding, (), (host, port, header, prefix, basic_user, methods, path_prefix))

// What a well-known service needs.
struct Preset {
  std::vector<Binding> bindings;
  std::string placeholder_variable;
};
Result<Preset> find_preset(std::string_view name);

Status check_binding(const Binding& binding);
// The message never quotes the value.
Status check_header_value(std::string_view value);
// Refuses the headers that frame or route a request.
Status check_header_name(std::string_view name);
Status check_methods(const Names& methods);
Status check_path_prefix(std::string_view prefix);

}  // namespace space::gateway
