// What the commands that make a sandbox share.
#pragma once

#include "cli/api.h"

namespace space::cli {

std::vector<Option> create_options();
Result<json::object> create_body(const Arguments& arguments);

// Waits for the create, says why if it is slow, and gives the sandbox's id.
Result<std::string> create_sandbox(Api& api, const http::Outgoing& request);

}  // namespace space::cli
