// What other commands need of networks and secrets.
#pragma once

#include "cli/api.h"

namespace space::cli {

// Those that make a policy, and --secret.
std::vector<Option> network_options();
// Puts what they ask for into the body of a create.
Status add_network_fields(const Arguments& arguments, json::object& body);

// `sandbox` is its path in the API.
Status print_egress_log(Api& api, const std::string& sandbox, bool as_json);

}  // namespace space::cli
