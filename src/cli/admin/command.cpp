// The operator's commands.
#include "base/limits.h"
#include "cli/admin/commands.h"
#include "cli/admin/table.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/templates/build_command.h"

namespace space::cli {
namespace {

Result<int> verify(const Arguments& arguments) {
  const json::value report = TRY(admin_call(arguments, "POST", "/store:verify"));
  const auto damage = TRY(items_at(report, "/damage"));
  if (arguments.json()) {
    TRY(print_json(report));
  } else if (damage.empty()) {
    TRY(print_line(concat(number_at(report, "/snapshots"), " snapshots and ", number_at(report, "/chunks"),
                          " chunks are whole")));
  } else {
    std::vector<std::vector<std::string>> rows{{"OBJECT", "PROBLEM", "HARMS"}};
    for (const json::value& found : damage) {
      const auto harmed = TRY(from_json<std::vector<std::string>>(value_at(found, "/snapshots")));
      rows.push_back({text_at(found, "/object"), text_at(found, "/problem"), join(harmed, " ")});
    }
    TRY(print_table(rows));
  }
  return damage.empty() ? 0 : 1;
}

Result<int> collect(const Arguments& arguments) {
  const json::value report = TRY(admin_call(arguments, "POST", "/store:collect"));
  TRY(arguments.json() ? print_json(report)
                       : print_line(concat("freed ", number_at(report, "/freed_bytes") / kMiB, " MiB")));
  return 0;
}

}  // namespace

Command admin_command() {
  Command admin{.name = "admin",
                .summary = "Operate the server",
                .subcommands = {
                    admin_login_command(),
                    admin_warm_pool_command(),
                    admin_template_command(),
                    admin_encryption_command(),
                    {.name = "verify",
                     .summary = "Check every manifest and chunk of the store",
                     .options = client_options(),
                     .run = verify},
                    {.name = "gc",
                     .summary = "Free what no snapshot needs, now",
                     .options = client_options(),
                     .run = collect},
                }};
  for (const std::vector<Command>& group :
       {admin_node_commands(), admin_tenant_commands(), admin_usage_commands(), admin_backup_commands()}) {
    admin.subcommands.insert(admin.subcommands.end(), group.begin(), group.end());
  }
  std::ranges::sort(admin.subcommands, {}, &Command::name);
  return admin;
}

}  // namespace space::cli
