#pragma once

#include <stop_token>

#include "cli/api.h"

namespace space::cli::mcp {

// Runs a command to its end, and kills it if cancelled. Of a long output it gives the start and the end.
Result<json::object> run_to_end(Api& api, const std::string& sandbox, const json::object& command,
                                const std::stop_token& cancelled);

}  // namespace space::cli::mcp
