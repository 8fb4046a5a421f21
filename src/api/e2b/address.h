// Which sandbox and port a request to the data listener is for.
#pragma once

#include "control/ingress.h"
#include "http/message.h"

namespace space::api::e2b {

inline constexpr uint16_t kAgentPort = 49983;
inline constexpr std::string_view kIdHeader = "E2b-Sandbox-Id";
inline constexpr std::string_view kPortHeader = "E2b-Sandbox-Port";
inline constexpr std::string_view kAgentTokenHeader = "X-Access-Token";

// A signed URL may name no sandbox, and is then tried against each of these.
using SandboxIds = std::function<Result<std::vector<std::string>>()>;

Result<control::Ingress::Address> find_address(const control::Ingress& ingress, const http::Request& request,
                                               const SandboxIds& all_ids);

bool is_signed(const http::Request& request);
bool is_signed_for(const control::Ingress& ingress, const http::Request& request,
                   const std::string& sandbox_id);

}  // namespace space::api::e2b
