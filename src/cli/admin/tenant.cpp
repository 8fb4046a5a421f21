// Tenants, their API keys and their quotas.
#include "base/limits.h"
#include "cli/admin/commands.h"
#include "cli/option_values.h"
#include "cli/output.h"

namespace space::cli {
namespace {

std::string tenant_path(const Arguments& arguments, std::string_view rest = "") {
  return concat("/tenants/", http::percent_encode(arguments.text("TENANT")), rest);
}

Status show_tenants(const json::value& tenants, const Arguments& arguments) {
  return show_items(tenants, {{"NAME", "/name"}, {"OWN_KEY", "/has_own_key"}, {"CREATED", "/created_at"}},
                    arguments);
}

Status create_tenant(const Arguments& arguments) {
  const json::value made =
      TRY(admin_call(arguments, "POST", "/tenants", json::object{{"name", arguments.text("TENANT")}}));
  return arguments.json() ? print_json(made) : print_line(text_at(made, "/name"));
}

Status list_tenants(const Arguments& arguments) {
  return show_tenants(TRY(admin_list(arguments, "/tenants")), arguments);
}

Status get_tenant(const Arguments& arguments) {
  return show_tenants(TRY(admin_call(arguments, "GET", tenant_path(arguments))), arguments);
}

Status delete_tenant(const Arguments& arguments) {
  const std::string path = tenant_path(arguments, arguments.flag("force") ? "?force=true" : "");
  const json::value reply = TRY(admin_call(arguments, "DELETE", path));
  return arguments.json() ? print_json(reply) : Status();
}

Status show_keys(const json::value& keys, const Arguments& arguments) {
  return show_items(keys,
                    {{"ID", "/id"},
                     {"TENANT", "/tenant"},
                     {"ROLE", "/role"},
                     {"NAME", "/name"},
                     {"STATE", "/state"},
                     {"EXPIRES", "/expires_at"}},
                    arguments);
}

Status create_key(const Arguments& arguments) {
  if (!arguments.get("tenant")) return fail(Code::invalid, "give --tenant");
  json::object body;
  for (const char* name : {"tenant", "role", "name"}) {
    if (const auto value = arguments.get(name)) body[name] = *value;
  }
  if (arguments.get("expires-in"))
    body["expires_in"] = format_duration(TRY(duration_from(arguments, "expires-in")));
  const json::value made = TRY(admin_call(arguments, "POST", "/keys", body));
  return arguments.json() ? print_json(made) : print_line(text_at(made, "/key"));
}

Status list_keys(const Arguments& arguments) {
  const std::string path = concat("/keys?tenant=", http::percent_encode(arguments.text("tenant")));
  return show_keys(TRY(admin_list(arguments, path)), arguments);
}

Status revoke_key(const Arguments& arguments) {
  // Anything else may be the key itself, which must not reach the audit log.
  const std::string id = arguments.text("KEY_ID");
  if (!id.starts_with("key_"))
    return fail(Code::invalid, "give the key's id, as 'space admin key list' shows it");
  return show_keys(TRY(admin_call(arguments, "DELETE", concat("/keys/", http::percent_encode(id)))),
                   arguments);
}

Status show_quotas(const json::value& tenants, const Arguments& arguments) {
  return show_items(tenants,
                    {{"TENANT", "/name"},
                     {"SANDBOXES", "/quota/sandboxes"},
                     {"CPUS", "/quota/vcpus"},
                     {"MEMORY_MIB", "/quota/memory_mib"},
                     {"STORED_BYTES", "/quota/stored_bytes"},
                     {"REQUESTS_PER_MINUTE", "/quota/requests_per_minute"}},
                    arguments);
}

struct QuotaOption {
  const char* name;
  const char* member;
  uint64_t units_in_mib;  // 0 for a count.
  const char* help;
};
constexpr auto kQuotaOptions = std::to_array<QuotaOption>({
    {"sandboxes", "sandboxes", 0, "Sandboxes, in any state"},
    {"cpus", "vcpus", 0, "Processors of its running and paused sandboxes"},
    {"memory", "memory_mib", 1, "Their memory, such as 64G"},
    {"storage", "stored_bytes", kMiB, "Its share of the store, such as 500G"},
    {"requests-per-minute", "requests_per_minute", 0, "Requests with its API keys"},
});

Result<json::value> limit_from(const QuotaOption& option, const std::string& text) {
  if (text == "none") return nullptr;
  if (option.units_in_mib != 0 && text != "0") return json::value(TRY(parse_mib(text)) * option.units_in_mib);
  if (const auto count = parse_integer<uint64_t>(text)) return json::value(*count);
  return fail(Code::invalid, "'", text, "' is neither a whole number nor none");
}

Status set_quota(const Arguments& arguments) {
  json::object patch;
  for (const QuotaOption& option : kQuotaOptions) {
    if (const auto text = arguments.get(option.name))
      patch[option.member] = TRY(context(limit_from(option, *text), "--", option.name));
  }
  if (patch.empty()) return fail(Code::invalid, "give a limit, such as --sandboxes 10");
  return show_quotas(TRY(admin_call(arguments, "PATCH", tenant_path(arguments, "/quota"), patch)), arguments);
}

Status get_quota(const Arguments& arguments) {
  if (!arguments.get("TENANT")) return show_quotas(TRY(admin_list(arguments, "/tenants")), arguments);
  return show_quotas(TRY(admin_call(arguments, "GET", tenant_path(arguments))), arguments);
}

CommandSpec tenant_command() {
  const std::vector<Operand> one{{"TENANT", "The tenant's name"}};
  return {
      .name = "tenant",
      .summary = "Keep teams apart",
      .subcommands = {
          {.name = "create", .summary = "Make a tenant", .operands = one, .run = create_tenant},
          {.name = "list", .summary = "List the tenants", .run = list_tenants},
          {.name = "get", .summary = "Show a tenant", .operands = one, .run = get_tenant},
          {.name = "delete",
           .summary = "Delete a tenant, with its keys and secrets",
           .operands = one,
           .options = client_options({{"force", "", "Delete its sandboxes, snapshots and templates too"}}),
           .run = delete_tenant},
      }};
}

CommandSpec key_command() {
  return {.name = "key",
          .summary = "Give out API keys, and take them back",
          .subcommands = {
              {.name = "create",
               .summary = "Make a key, and print it this once",
               .options = client_options({{"tenant", "NAME", "Whose key it is"},
                                          {"role", "ROLE", "operator, member or read-only [member]"},
                                          {"name", "TEXT", "Who or what holds it"},
                                          {"expires-in", "TIME", "Such as 12h or 90d [never]"}}),
               .run = create_key},
              {.name = "list",
               .summary = "List keys, without their text",
               .options = client_options({{"tenant", "NAME", "Only this tenant's"}}),
               .run = list_keys},
              {.name = "revoke",
               .summary = "End a key, with its tokens and open streams",
               .operands = {{"KEY_ID", "The key's id"}},
               .run = revoke_key},
          }};
}

CommandSpec quota_command() {
  std::vector<Option> options;
  options.reserve(kQuotaOptions.size());
  for (const QuotaOption& option : kQuotaOptions)
    options.push_back({option.name, option.units_in_mib != 0 ? "SIZE" : "N", option.help});
  return {.name = "quota",
          .summary = "Limit what a tenant may hold, and how fast it may ask",
          .subcommands = {
              {.name = "get",
               .summary = "Show quotas",
               .operands = {{"TENANT", "Only this tenant's", Operand::Count::optional}},
               .run = get_quota},
              {.name = "set",
               .summary = "Change the limits that are given; none lifts one",
               .operands = {{"TENANT", "The tenant's name"}},
               .options = client_options(options),
               .run = set_quota},
          }};
}

}  // namespace

std::vector<CommandSpec> admin_tenant_commands() {
  return {tenant_command(), key_command(), quota_command()};
}

}  // namespace space::cli
