#include "base/json.h"
#include "cli/api.h"
#include "cli/command.h"
#include "cli/output.h"
#include "cli/terminal.h"
#include "gateway/policy/binding.h"

namespace space::cli {
namespace {

std::string secret_path(const std::string& name) {
  return "/v1/secrets/" + http::percent_encode(name);
}

// Null if the options give none.
Result<json::value> bindings_from(const Arguments& arguments) {
  const std::vector<std::string> hosts = arguments.all("host");
  if (hosts.empty()) {
    for (const char* name : {"header", "prefix", "basic-user", "method", "path-prefix"}) {
      if (arguments.get(name)) return fail(Code::invalid, "--", name, " needs --host");
    }
    return json::value();
  }
  gateway::Binding binding{.header = arguments.text("header"),
                           .prefix = arguments.get("prefix"),
                           .basic_user = arguments.get("basic-user"),
                           .path_prefix = arguments.get("path-prefix")};
  if (binding.header.empty()) {
    binding.header = "Authorization";
    if (!binding.prefix && !binding.basic_user) binding.prefix = "Bearer ";
  }
  if (arguments.get("method")) binding.methods = arguments.all("method");
  std::vector<gateway::Binding> bindings;
  for (const std::string& host : hosts) {
    const gateway::Destination place = TRY(context(gateway::parse_destination(host), "--host"));
    if (!place.domain && !place.wildcard_domain)
      return fail(Code::invalid, "--host: '", host, "' is not a domain");
    binding.host = place.domain.value_or(place.wildcard_domain.value_or(""));
    binding.port = place.ports ? place.ports->front() : gateway::Binding().port;
    bindings.push_back(binding);
  }
  return to_json(bindings);
}

Status set(const Arguments& arguments) {
  json::object body{{"preset", to_json(arguments.get("preset"))},
                    {"placeholder_variable", to_json(arguments.get("env"))}};
  body.emplace("bindings", TRY(bindings_from(arguments)));
  Api api = TRY(Api::connect(arguments));
  if (arguments.get("vault") || arguments.get("aws")) {
    body["source"] = {{"vault_path", to_json(arguments.get("vault"))},
                      {"aws_secret_arn", to_json(arguments.get("aws"))},
                      {"field", to_json(arguments.get("field"))}};
  } else if (arguments.get("field")) {
    return fail(Code::invalid, "--field needs --vault or --aws");
  } else {
    body.emplace("value", to_json(TRY(read_secret_input("value"))));
  }
  const json::value secret = TRY(api.send("PUT", secret_path(arguments.text("NAME")), without_nulls(body)));
  return arguments.json() ? print_json(secret) : print_line(text_at(secret, "/name"));
}

Status list_secrets(const Arguments& arguments) {
  const json::array secrets = TRY(TRY(Api::connect(arguments)).list("/v1/secrets"));
  std::vector<std::vector<std::string>> rows{{"NAME", "HOSTS", "HEADER", "VARIABLE", "SOURCE", "UPDATED"}};
  for (const json::value& secret : secrets) {
    std::vector<std::string> hosts;
    for (const auto& binding : TRY(from_json<std::vector<gateway::Binding>>(value_at(secret, "/bindings")))) {
      hosts.push_back(binding.port == gateway::Binding().port ? binding.host
                                                              : concat(binding.host, ':', binding.port));
    }
    const bool in_vault = !text_at(secret, "/source/vault_path").empty();
    const bool in_aws = !text_at(secret, "/source/aws_secret_arn").empty();
    rows.push_back({text_at(secret, "/name"), join(hosts, ","), text_at(secret, "/bindings/0/header"),
                    text_at(secret, "/placeholder_variable"),
                    in_vault ? "vault"
                    : in_aws ? "aws"
                             : "stored",
                    text_at(secret, "/updated_at")});
  }
  return arguments.json() ? print_json(secrets) : print_table(rows);
}

Status remove_secrets(const Arguments& arguments) {
  Api api = TRY(Api::connect(arguments));
  const std::vector<std::string> names = arguments.all("NAME");
  for (const std::string& name : names) TRY(api.open({.method = "DELETE", .target = secret_path(name)}));
  return arguments.json() ? print_json(to_json(names)) : print_line(join(names, "\n"));
}

}  // namespace

CommandSpec secret_command() {
  const std::vector<Option> set_options{
      {"preset", "NAME", "github, openai or anthropic: knows the hosts, header and variable"},
      {"host", "HOST", "Send it to this domain or *.domain, with :PORT if not 443"},
      {"header", "NAME", "In this header [Authorization, after \"Bearer \"]"},
      {"prefix", "TEXT", "After this text, such as \"Bearer \""},
      {"basic-user", "USER", "As this user's password in Basic authentication, as git needs"},
      {"method", "METHOD", "Only with this method"},
      {"path-prefix", "PATH", "Only below this path"},
      {"env", "NAME", "Give sandboxes this variable, with a harmless placeholder"},
      {"vault", "PATH", "Read the value from Vault or OpenBao at each use"},
      {"aws", "ARN", "Read the value from AWS Secrets Manager at each use"},
      {"field", "NAME", "The field of that secret that holds the value"},
  };
  return {.name = "secret",
          .summary = "Keep credentials that sandboxes use and never see",
          .subcommands = {
              {.name = "set",
               .summary = "Make a secret or change it; the value comes from stdin",
               .operands = {{"NAME", "The secret's name"}},
               .options = client_options(set_options),
               .run = set},
              {.name = "ls", .summary = "List secrets, without their values", .run = list_secrets},
              {.name = "rm",
               .summary = "Delete secrets; requests that need them are then refused",
               .operands = {{"NAME", "A secret's name", Operand::Count::many}},
               .run = remove_secrets},
          }};
}

}  // namespace space::cli
