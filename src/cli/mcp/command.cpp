#include "cli/command.h"
#include "cli/create.h"
#include "cli/mcp/tools.h"
#include "cli/output.h"

namespace space::cli {
namespace {

constexpr std::string_view kMcpInstructions =
    "Each sandbox is a Linux virtual machine of its own. Create one and keep using it: its files and "
    "background processes stay between calls. Take a snapshot before a risky step, and roll back if it "
    "goes wrong. Fork to try several things at once. Delete the sandboxes that you no longer need.";

Status serve_mcp(const Arguments& arguments) {
  if (arguments.get("policy") == "-")
    return fail(Code::invalid, "--policy: stdin carries MCP, so name a file");
  mcp::Scope scope{.arguments = arguments, .group = arguments.get("group").value_or("default")};
  if (scope.group.empty()) return fail(Code::invalid, "--group cannot be empty");
  scope.create_body = TRY(create_body(arguments));
  // Models forget their sandboxes. A suspended one holds no memory, and wakes when it is used.
  scope.create_body.emplace("idle_timeout", "15m");
  if (::isatty(STDIN_FILENO) == 1)
    say("speaking MCP on stdin and stdout; this is for an MCP client to start");
  return mcp::serve(mcp::sandbox_tools(scope), kMcpInstructions);
}

}  // namespace

CommandSpec mcp_command() {
  std::vector<Option> options = create_options();
  std::erase_if(options, [](const Option& option) { return option.name == "name"; });
  options.push_back(
      {"group", "NAME", "The tools make and see only sandboxes with the label mcp=NAME [default]"});
  return {.name = "mcp",
          .summary = "Give a model sandboxes, as an MCP server on stdin and stdout",
          .options = client_options(std::move(options)),
          .run = serve_mcp,
          .advice = "The options are those of each sandbox that the model creates."};
}

}  // namespace space::cli
