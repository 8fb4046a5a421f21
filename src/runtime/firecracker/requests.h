// Every request that the driver sends to Firecracker's API. Nothing here does input or output.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "runtime/runtime.h"

namespace space::runtime::firecracker {

// In the scratch folder.
inline constexpr std::string_view kSocketName = "api";
inline constexpr std::string_view kMemoryName = "memory";

struct Request {
  std::string method;
  std::string path;
  std::optional<json::object> body;
};
BOOST_DESCRIBE_STRUCT(Request, (), (method, path, body))

enum class SnapshotKind : uint8_t { full, diff };

// Each of these two ends with a running VM.
std::vector<Request> boot_requests(Size size, const RateLimits& limits);
Request restore_request();
// A snapshot holds the limits of its own day. These change the ones that `configuration` shows to differ.
std::vector<Request> limit_requests(const json::value& configuration, const RateLimits& limits);

Request state_request();
Request configuration_request();
Request pause_request();
Request resume_request();
Request snapshot_request(SnapshotKind kind);
// Saves the changed pages to /dev/null, which copies nothing, so that they no longer count as changed.
// Firecracker reports a failure all the same, as it cannot sync that file.
Request forget_changes_request();

}  // namespace space::runtime::firecracker
