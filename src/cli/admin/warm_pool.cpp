#include "cli/admin/commands.h"
#include "cli/option_values.h"
#include "cli/output.h"

namespace space::cli {
namespace {

constexpr std::string_view kPools = "/warm-pools";

std::string template_of(const Arguments& arguments) {
  return arguments.get("template").value_or("base");
}

Result<std::string> path_of(const Arguments& arguments) {
  std::vector<std::string> size;
  for (const auto& part : TRY(resources_from(arguments))) {
    size.push_back(concat(std::string(part.key()), '=', json::serialize(part.value())));
  }
  return concat(kPools, '/', http::percent_encode(template_of(arguments)), size.empty() ? "" : "?",
                join(size, "&"));
}

Result<json::object> bounds_from(const Arguments& arguments) {
  json::object bounds;
  for (const auto& [option, member] : {std::pair("target-ready-slots", "target_ready_slots"),
                                       std::pair("max-ready-slots", "max_ready_slots")}) {
    if (const auto count = TRY(count_from(arguments, option))) bounds[member] = *count;
  }
  return bounds;
}

// One pool, or an array of them.
Status show_pools(const json::value& found, const Arguments& arguments) {
  std::vector<std::vector<std::string>> rows{
      {"TEMPLATE", "CPUS", "MEMORY", "DISK", "READY", "TARGET", "MAX", "HITS", "MISSES", "PROBLEM"}};
  for (const json::value& pool : found.is_array() ? found.get_array() : json::array(1, found)) {
    const auto number = [&](std::string_view pointer) { return concat(number_at(pool, pointer)); };
    rows.push_back({text_at(pool, "/template"), number("/resources/vcpu"),
                    number("/resources/memory_mib") + 'M', number("/resources/disk_mib") + 'M',
                    number("/ready_slots"), number("/target_ready_slots"), number("/max_ready_slots"),
                    number("/hits"), number("/misses"), text_at(pool, "/problem")});
  }
  return arguments.json() ? print_json(found) : print_table(rows);
}

Status list_pools(const Arguments& arguments) {
  return show_pools(TRY(admin_list(arguments, kPools)), arguments);
}

Status get_pool(const Arguments& arguments) {
  const std::string path = TRY(path_of(arguments));
  return show_pools(TRY(admin_call(arguments, "GET", path)), arguments);
}

Status create_pool(const Arguments& arguments) {
  if (!arguments.get("target-ready-slots")) return fail(Code::invalid, "give --target-ready-slots");
  json::object body = TRY(bounds_from(arguments));
  body["template"] = template_of(arguments);
  body["resources"] = TRY(resources_from(arguments));
  return show_pools(TRY(admin_call(arguments, "PUT", kPools, body)), arguments);
}

Status update_pool(const Arguments& arguments) {
  const json::object body = TRY(bounds_from(arguments));
  if (body.empty()) return fail(Code::invalid, "give --target-ready-slots or --max-ready-slots");
  const std::string path = TRY(path_of(arguments));
  return show_pools(TRY(admin_call(arguments, "PATCH", path, body)), arguments);
}

Status remove_pool(const Arguments& arguments) {
  const std::string path = TRY(path_of(arguments));
  const json::value reply = TRY(admin_call(arguments, "DELETE", path));
  return arguments.json() ? print_json(reply) : Status();
}

}  // namespace

CommandSpec admin_warm_pool_command() {
  std::vector<Option> options{{"template", "NAME", "The pool's template [base]", 't'},
                              {"cpus", "N", "Its size, if not the template's own"},
                              {"memory", "SIZE", "Such as 512M or 2G"},
                              {"disk", "SIZE", "Such as 20G"}};
  const std::vector<Option> naming = client_options(options);
  options.push_back({"target-ready-slots", "N", "The fewest VMs to keep ready"});
  options.push_back({"max-ready-slots", "N", "The most to keep ready while creates are frequent"});
  const std::vector<Option> sizing = client_options(options);
  return {
      .name = "warm-pool",
      .summary = "Keep VMs ready, so that a create does not wait for a restore",
      .subcommands = {
          {.name = "list", .summary = "List the warm pools", .run = list_pools},
          {.name = "get", .summary = "Show a warm pool", .options = naming, .run = get_pool},
          {.name = "create", .summary = "Make or replace a warm pool", .options = sizing, .run = create_pool},
          {.name = "update", .summary = "Change a warm pool's bounds", .options = sizing, .run = update_pool},
          {.name = "delete",
           .summary = "Delete a warm pool and its VMs",
           .options = naming,
           .run = remove_pool},
      }};
}

}  // namespace space::cli
