#include "cli/commands.h"

namespace space::cli {

Command space_command() {
  return {
      .name = "space",
      .summary = "Spaceport runs code in microVM sandboxes.",
      .subcommands = {
          run_command(),      create_command(),   exec_command(),    shell_command(),    cp_command(),
          port_command(),     ls_command(),       inspect_command(), logs_command(),     pause_command(),
          suspend_command(),  wake_command(),     rm_command(),      snapshot_command(), snapshots_command(),
          rollback_command(), fork_command(),     diff_command(),    bench_command(),    policy_command(),
          secret_command(),   template_command(), mcp_command(),     admin_command(),    serve_command(),
          prepare_command(),  env_command(),      doctor_command(),  console_command(),  completion_command(),
          man_page_command(),
      }};
}

}  // namespace space::cli
