#include "cli/admin/commands.h"

namespace space::cli {
namespace {

Status show_nodes(const json::value& nodes, const Arguments& arguments) {
  return show_items(nodes,
                    {{"ID", "/id"},
                     {"HOST", "/hostname"},
                     {"STATE", "/state"},
                     {"RUNTIME", "/runtime"},
                     {"SANDBOXES", "/sandboxes"},
                     {"ACTIVE", "/active_sandboxes"},
                     {"PROMISED_MIB", "/promised_memory_mib"},
                     {"LIMIT_MIB", "/memory_limit_mib"}},
                    arguments);
}

Status list_nodes(const Arguments& arguments) {
  return show_nodes(TRY(admin_list(arguments, "/nodes")), arguments);
}

CommandSpec node_command(const char* name, const char* summary, const char* method, const char* action,
                         const std::vector<Option>& options = client_options()) {
  return {.name = name,
          .summary = summary,
          .operands = {{"NODE", "Its id, or its host's name"}},
          .options = options,
          .run = [=](const Arguments& arguments) -> Status {
            const std::string path = concat("/nodes/", http::percent_encode(arguments.text("NODE")), action,
                                            arguments.flag("force") ? "?force=true" : "");
            return show_nodes(TRY(admin_call(arguments, method, path)), arguments);
          }};
}

}  // namespace

std::vector<CommandSpec> admin_node_commands() {
  return {
      {.name = "list-nodes", .summary = "List the nodes", .run = list_nodes},
      node_command("get-node", "Show a node", "GET", ""),
      node_command("drain-node", "Move a node's sandboxes off it, or suspend them, and start no more on it",
                   "POST", ":drain",
                   client_options(
                       {{"force", "", "Move even those that no other node can restore with their memory"}})),
      node_command("undrain-node", "Let a node start sandboxes again", "POST", ":undrain")};
}

}  // namespace space::cli
