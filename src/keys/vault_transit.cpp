// The transit engine of Vault and OpenBao.
#include "base/digest.h"
#include "keys/key_provider.h"
#include "storage/object_store.h"

namespace space::keys {
namespace {

class VaultTransit final : public CustomerKey {
 public:
  explicit VaultTransit(KeySource source) : source_(std::move(source)) {
    while (source_.address.ends_with('/')) source_.address.pop_back();
  }

  // Without the address, so that a Vault can move.
  std::string name() const override {
    return concat("vault:", source_.vault_namespace, source_.vault_namespace.empty() ? "" : "/",
                  source_.mount, '/', source_.key);
  }

  // The binding travels with the key, since only some types of transit key take associated data.
  Result<std::string> wrap(const Secret& key, std::string_view binding) override {
    const Secret bound(concat(sha256(binding), key.reveal()));
    return use("encrypt", {{"plaintext", to_base64(bound.reveal())}}, "ciphertext");
  }

  Result<Secret> unwrap(std::string_view wrapped, std::string_view binding) override {
    const Secret text(TRY(use("decrypt", {{"ciphertext", wrapped}}, "plaintext")));
    const Secret bound(from_base64(text.reveal()).value_or(""));
    const std::string expected = sha256(binding);
    if (!bound.reveal().starts_with(expected)) return fail(Code::corrupt, "it was wrapped for another use");
    return Secret(std::string(bound.reveal().substr(expected.size())));
  }

  // With a strong token, Vault would make a mistyped key at its first use. A weak one may not look.
  Status check_exists() override {
    const JsonReply reply = TRY(send(concat(source_.mount, "/keys/", source_.key), std::nullopt));
    if (reply.status == 404) return fail(Code::invalid, source_.address, " has no key ", name());
    return {};
  }

  void renew_credentials() override { std::ignore = send("auth/token/renew-self", "{}"); }

 private:
  Result<JsonReply> send(std::string_view path, std::optional<std::string> body) const {
    RemoteRequest request{
        .url = concat(source_.address, "/v1/", path),
        .headers = {"Content-Type: application/json", concat("X-Vault-Token: ", source_.token)},
        .body = std::move(body),
        .ca_pem = source_.ca_pem};
    if (!source_.vault_namespace.empty())
      request.headers.push_back(concat("X-Vault-Namespace: ", source_.vault_namespace));
    Result<JsonReply> reply = call_remote(request);
    if (!reply) return key_unreachable(name(), reply.error().message);
    return reply;
  }

  Result<std::string> use(std::string_view verb, const json::object& body, std::string_view wanted) const {
    const JsonReply reply =
        TRY(send(concat(source_.mount, '/', verb, '/', source_.key), json::serialize(body)));
    if (std::string text = text_at(reply.body, concat("/data/", wanted));
        !text.empty() && reply.status == 200)
      return text;
    // A proxy before Vault may give the same statuses, but not this list.
    auto errors = from_json<std::vector<std::string>>(value_at(reply.body, "/errors"));
    if (!errors || (reply.status != 400 && reply.status != 403 && reply.status != 404))
      return key_unreachable(name(), concat("its service answered with status ", reply.status));
    std::string cause = join(*errors, "; ");
    std::ranges::replace_if(cause, [](char c) { return c == '\n' || c == '\t'; }, ' ');
    return key_revoked(name(), cause);
  }

  KeySource source_;
};

}  // namespace

Result<std::unique_ptr<CustomerKey>> open_vault_transit(const KeySource& source) {
  if (source.address.empty() || source.token.empty())
    return fail(Code::invalid, "a key in Vault needs an address and a token");
  TRY(storage::check_plain_name("key", source.key));
  TRY(context(storage::check_object_name(source.mount), "mount"));
  return std::make_unique<VaultTransit>(source);
}

}  // namespace space::keys
