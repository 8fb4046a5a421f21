// What a model can do with sandboxes.
#pragma once

#include "cli/command.h"
#include "cli/mcp/server.h"

namespace space::cli::mcp {

// What the person who starts the server decides, and no model can change.
struct Scope {
  Arguments arguments;       // They say which server to use.
  json::object create_body;  // The size, network and secrets of each new sandbox.
  std::string group;         // The tools see only sandboxes that have this as their label "mcp".
};

// `scope` must outlive them.
std::vector<Tool> sandbox_tools(const Scope& scope);

}  // namespace space::cli::mcp
