// Which sandbox and port a request to the data listener is for, and whose token it has.
#pragma once

#include "control/ingress.h"
#include "http/message.h"

namespace space::api::e2b {

inline constexpr uint16_t kAgentPort = 49983;
inline constexpr std::string_view kIdHeader = "E2b-Sandbox-Id";
inline constexpr std::string_view kPortHeader = "E2b-Sandbox-Port";
inline constexpr std::string_view kAgentTokenHeader = "X-Access-Token";
inline constexpr std::string_view kPortsTokenHeader = "E2B-Traffic-Access-Token";

Result<control::Ingress::Address> find_address(const control::Ingress& ingress,
                                               control::TokenHolders& holders, const http::Request& request);

// These say whose token a request has or was signed with, and not whether that key is still good.
std::optional<control::TokenHolder> find_bearer(const control::Ingress& ingress, const http::Request& request,
                                                const std::string& sandbox_id, control::Ingress::Right right);
bool is_signed(const http::Request& request);
Result<control::TokenHolder> find_signer(const control::Ingress& ingress, control::TokenHolders& holders,
                                         const http::Request& request,
                                         const std::optional<std::string>& sandbox_id);

}  // namespace space::api::e2b
