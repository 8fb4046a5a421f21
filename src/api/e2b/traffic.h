// What E2B's clients send to a sandbox: requests for its agent, which they know as envd, and for its own
// ports. No API key is taken here, and the agent's requests are answered by the server, never by the guest's
// pages.
#pragma once

#include "api/site.h"
#include "http/message.h"
#include "http/server.h"
#include "sandboxes/guest/ingress.h"

namespace space::api::e2b {

bool is_sandbox_traffic(const sandboxes::Ingress& ingress, const http::RequestHead& request);
// False, with nothing read or sent, if the request is no such traffic.
bool serve_sandbox_traffic(const Site& site, http::Exchange& exchange);

// Which sandbox and port a request to the data listener is for, and whose token it has.
inline constexpr uint16_t kAgentPort = 49983;
inline constexpr std::string_view kIdHeader = "E2b-Sandbox-Id";
inline constexpr std::string_view kPortHeader = "E2b-Sandbox-Port";
inline constexpr std::string_view kAgentTokenHeader = "X-Access-Token";
inline constexpr std::string_view kPortsTokenHeader = "E2B-Traffic-Access-Token";

Result<sandboxes::Ingress::Address> find_address(const sandboxes::Ingress& ingress,
                                                 sandboxes::TokenHolders& holders,
                                                 const http::RequestHead& request);

// These say whose token a request has or was signed with, and not whether that key is still good.
std::optional<sandboxes::TokenHolder> find_bearer(const sandboxes::Ingress& ingress,
                                                  const http::RequestHead& request,
                                                  const std::string& sandbox_id,
                                                  sandboxes::Ingress::Right right);
bool is_signed(const http::RequestHead& request);
Result<sandboxes::TokenHolder> find_signer(const sandboxes::Ingress& ingress,
                                           sandboxes::TokenHolders& holders, const http::RequestHead& request,
                                           const std::optional<std::string>& sandbox_id);

}  // namespace space::api::e2b
