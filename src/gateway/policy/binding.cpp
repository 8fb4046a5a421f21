#include "gateway/policy/binding.h"

#include <algorithm>

#include "base/digest.h"
#include "gateway/limits.h"
#include "gateway/policy/request_path.h"

namespace space::gateway {
namespace {

bool is_visible(char c) {
  return c > ' ' && c < '\x7f';
}

}  // namespace

std::string Binding::header_value(std::string_view secret) const {
  if (basic_user) return concat("Basic ", to_base64(concat(*basic_user, ':', secret)));
  return concat(prefix.value_or(""), secret);
}

Result<Preset> find_preset(std::string_view name) {
  const auto bearer = [](const char* host) {
    return Binding{.host = host, .header = "Authorization", .prefix = "Bearer "};
  };
  if (name == "github") {
    const Binding git{.host = "github.com", .header = "Authorization", .basic_user = "x-access-token"};
    return Preset{{bearer("api.github.com"), bearer("uploads.github.com"), git}, "GH_TOKEN"};
  }
  if (name == "openai") return Preset{{bearer("api.openai.com")}, "OPENAI_API_KEY"};
  if (name == "anthropic") {
    return Preset{{{.host = "api.anthropic.com", .header = "x-api-key"}}, "ANTHROPIC_API_KEY"};
  }
  return fail(Code::invalid, "there is no preset '", printable(name), "': try github, openai or anthropic");
}

Status check_binding(const Binding& binding) {
  TRY(HostPattern::parse(binding.host));
  if (binding.port == 0) return fail(Code::invalid, "a port is from 1 to 65535");
  TRY(check_header_name(binding.header));
  if (binding.prefix && binding.basic_user) return fail(Code::invalid, "give prefix or basic_user, not both");
  TRY(context(check_header_value(binding.prefix.value_or("")), "prefix"));
  TRY(context(check_header_value(binding.basic_user.value_or("")), "basic_user"));
  if (binding.basic_user.value_or("").contains(':')) return fail(Code::invalid, "basic_user has a colon");
  if (binding.methods) TRY(check_methods(*binding.methods));
  if (binding.path_prefix) TRY(check_path_prefix(*binding.path_prefix));
  return {};
}

Status check_header_value(std::string_view value) {
  if (value.size() > limits::kSecretBytes) {
    return fail(Code::invalid, "a header's value is at most ", limits::kSecretBytes, " bytes");
  }
  if (!std::ranges::all_of(value, [](char c) { return c == ' ' || is_visible(c); })) {
    return fail(Code::invalid, "a header's value must be one line of printable ASCII");
  }
  return {};
}

Status check_header_name(std::string_view name) {
  const std::string lower = to_lower(name);
  if (lower.empty() || lower.size() > limits::kNameBytes ||
      lower.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.") != std::string::npos) {
    return fail(Code::invalid, "'", printable(name.substr(0, limits::kNameBytes)),
                "' is not a header's name");
  }
  static const Names reserved{"host",    "content-length",    "connection", "keep-alive",      "te",
                              "trailer", "transfer-encoding", "upgrade",    "space-credential"};
  if (lower.starts_with("x-space-") || lower.starts_with("proxy-") ||
      std::ranges::count(reserved, lower) != 0) {
    return fail(Code::invalid, "the header ", name, " cannot be set");
  }
  return {};
}

Status check_methods(const Names& methods) {
  if (methods.empty()) return fail(Code::invalid, "a list of methods cannot be empty: leave it out for all");
  for (const std::string& method : methods) {
    if (method.empty() || method.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ-") != std::string::npos) {
      return fail(Code::invalid, "'", printable(method), "' is not an HTTP method in capitals, such as GET");
    }
  }
  return {};
}

Status check_path_prefix(std::string_view prefix) {
  if (prefix.size() > limits::kPathPrefixBytes) {
    return fail(Code::invalid, "a path prefix is at most ", limits::kPathPrefixBytes, " bytes");
  }
  if (!prefix.starts_with('/') || !std::ranges::all_of(prefix, is_visible) ||
      prefix.find_first_of("#*") != std::string_view::npos || !RequestPath(prefix).is_surely_below(prefix)) {
    return fail(Code::invalid, "'", printable(prefix),
                "' is not a path prefix, which starts with / and has no space, query, * or ..");
  }
  return {};
}

}  // namespace space::gateway
