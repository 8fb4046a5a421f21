// The commands of `space`.
#pragma once

#include "cli/command.h"

namespace space::cli {

// All of the others, in the order of the help.
Command space_command();

Command run_command();
Command create_command();
Command exec_command();
Command shell_command();
Command cp_command();
Command port_command();
Command ls_command();
Command inspect_command();
Command logs_command();
Command pause_command();
Command suspend_command();
Command wake_command();
Command rm_command();
Command snapshot_command();
Command snapshots_command();
Command rollback_command();
Command fork_command();
Command diff_command();
Command bench_command();
Command policy_command();
Command secret_command();
Command template_command();
Command mcp_command();
Command admin_command();
Command serve_command();
Command prepare_command();
Command env_command();
Command doctor_command();
Command console_command();
Command completion_command();
Command man_page_command();

}  // namespace space::cli
