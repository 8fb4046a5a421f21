// Which sandbox and port a request to the data listener is for, and whose token it has.
#pragma once

#include "http/message.h"
#include "sandboxes/guest/ingress.h"

namespace space::api::e2b {

inline constexpr uint16_t kAgentPort = 49983;
inline constexpr std::string_view kIdHeader = "E2b-Sandbox-Id";
inline constexpr std::string_view kPortHeader = "E2b-Sandbox-Port";
inline constexpr std::string_view kAgentTokenHeader = "X-Access-Token";
inline constexpr std::string_view kPortsTokenHeader = "E2B-Traffic-Access-Token";

Result<sandboxes::Ingress::Address> find_address(const sandboxes::Ingress& ingress,
                                                 sandboxes::TokenHolders& holders,
                                                 const http::Request& request);

// These say whose token a request has or was signed with, and not whether that key is still good.
std::optional<sandboxes::TokenHolder> find_bearer(const sandboxes::Ingress& ingress,
                                                  const http::Request& request, const std::string& sandbox_id,
                                                  sandboxes::Ingress::Right right);
bool is_signed(const http::Request& request);
Result<sandboxes::TokenHolder> find_signer(const sandboxes::Ingress& ingress,
                                           sandboxes::TokenHolders& holders, const http::Request& request,
                                           const std::optional<std::string>& sandbox_id);

}  // namespace space::api::e2b
