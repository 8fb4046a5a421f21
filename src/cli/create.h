// What the commands that make a sandbox share.
#pragma once

#include "cli/api.h"

namespace space::cli {

std::vector<Option> create_options();
Result<json::object> create_body(const Arguments& arguments);

// Waits for the create, says why if it is slow, and gives the sandbox's id.
Result<std::string> create_sandbox(Api& api, const http::Call& request);

// --cpus, --memory and --disk.
Result<json::object> resources_from(const Arguments& arguments);

// Each --env K=V; a bare K takes its value from here.
Result<json::object> env_from(const Arguments& arguments);

// "512", "512M", "1.5G" or "2GiB", in MiB. All units are powers of 1024.
Result<uint32_t> parse_mib(std::string_view text);

// As the API takes it, and a bare number is seconds.
Result<Duration> duration_from(const Arguments& arguments, const std::string& option);

}  // namespace space::cli
