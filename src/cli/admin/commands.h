// The subcommands of `space admin`.
#pragma once

#include "cli/command.h"

namespace space::cli {

// Each is in the admin_ file of its name.
std::vector<Command> admin_node_commands();
std::vector<Command> admin_tenant_commands();
std::vector<Command> admin_usage_commands();
std::vector<Command> admin_backup_commands();
Command admin_encryption_command();
Command admin_login_command();
Command admin_warm_pool_command();

}  // namespace space::cli
