#include "api/e2b/address.h"

#include "base/digest.h"
#include "machines/sandbox_id.h"
#include "sandboxes/requests/rules.h"

namespace space::api::e2b {
namespace {

using sandboxes::Ingress;

bool is_signed_by(const Ingress& ingress, const http::Request& request,
                  const sandboxes::TokenHolder& holder) {
  const auto query = [&](const std::string& name) { return request.query_value(name).value_or(""); };
  // With a colon in the user, one text could be read as two different requests.
  if (query("username").contains(':')) return false;
  std::string text = concat(query("path"), request.method == "POST" ? ":write:" : ":read:", query("username"),
                            ':', ingress.token(holder, Ingress::Right::commands_and_files));
  if (const auto expiry = request.query_value("signature_expiration")) text += concat(':', *expiry);
  std::string signature = concat("v1_", to_base64(sha256(text)));
  std::erase(signature, '=');
  return sandboxes::same_secret(signature, query("signature"));
}

}  // namespace

// The host name comes first, so that one sandbox's page cannot reach another's under its own origin.
Result<Ingress::Address> find_address(const Ingress& ingress, sandboxes::TokenHolders& holders,
                                      const http::Request& request) {
  const http::Headers& headers = request.headers;
  if (auto named = ingress.read_host(headers.get("Host").value_or(""))) return std::move(*named);
  if (const auto id = headers.get(kIdHeader)) {
    const std::string_view given = headers.get(kPortHeader).value_or("");
    const auto port = given.empty() ? kAgentPort : parse_integer<uint16_t>(given);
    if (!port) return invalid_field(kPortHeader, "must be a port's number");
    return Ingress::Address{machines::full_id(*id), *port};
  }
  if (const auto token = headers.get(kAgentTokenHeader))
    return Ingress::Address{Ingress::sandbox_named_by(*token), kAgentPort};
  if (!is_signed(request))
    return fail(Code::unauthorized, "the request names no sandbox, and has no access token");
  sandboxes::TokenHolder signer = TRY(find_signer(ingress, holders, request, std::nullopt));
  return Ingress::Address{std::move(signer.sandbox_id), kAgentPort};
}

std::optional<sandboxes::TokenHolder> find_bearer(const Ingress& ingress, const http::Request& request,
                                                  const std::string& sandbox_id, Ingress::Right right) {
  const std::string_view header = right == Ingress::Right::ports ? kPortsTokenHeader : kAgentTokenHeader;
  return ingress.holder_of(request.headers.get(header).value_or(""), sandbox_id, right);
}

bool is_signed(const http::Request& request) {
  return request.path == "/files" && request.query_value("signature");
}

Result<sandboxes::TokenHolder> find_signer(const Ingress& ingress, sandboxes::TokenHolders& holders,
                                           const http::Request& request,
                                           const std::optional<std::string>& sandbox_id) {
  std::optional<sandboxes::TokenHolder> signer =
      TRY(holders.find(sandbox_id, [&](const sandboxes::TokenHolder& holder) {
        return is_signed_by(ingress, request, holder);
      }));
  if (!signer) return fail(Code::unauthorized, "invalid signature");
  return std::move(*signer);
}

}  // namespace space::api::e2b
