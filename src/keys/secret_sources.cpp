#include "keys/secret_sources.h"

#include "keys/remote_call.h"
#include "storage/object_store.h"

namespace space::keys {
namespace {

constexpr std::string_view kSecretResource = "secret:";

Result<Arn> parse_secret_arn(const std::string& text) {
  std::optional<Arn> arn = Arn::parse(text);
  if (!arn || arn->service != "secretsmanager" || !arn->resource.starts_with(kSecretResource) ||
      arn->resource.find(':', kSecretResource.size()) != std::string::npos) {
    return fail(Code::invalid, "an ARN has the form arn:aws:secretsmanager:REGION:ACCOUNT:secret:NAME");
  }
  return std::move(*arn);
}

std::string prefix_of(std::string prefix, const std::string& tenant) {
  constexpr std::string_view kPlace = "{tenant}";
  if (const size_t at = prefix.find(kPlace); at != std::string::npos)
    prefix.replace(at, kPlace.size(), tenant);
  if (!prefix.ends_with('/')) prefix += '/';
  return prefix;
}

Result<json::value> body_of(std::string_view service, Result<JsonReply> answered) {
  JsonReply reply = TRY(context(std::move(answered), service));
  if (reply.status != 200) return fail(Code::unavailable, service, " answered with status ", reply.status);
  return std::move(reply.body);
}

Result<Secret> text_of(const json::value& object, std::string_view field) {
  const json::value* text = object.is_object() ? object.get_object().if_contains(field) : nullptr;
  if (text == nullptr || !text->is_string())
    return fail(Code::not_found, "it has no text field '", field, "'");
  return Secret(std::string(text->get_string()));
}

}  // namespace

SecretSources::SecretSources(SecretSourceOptions options) : options_(std::move(options)) {
  while (options_.vault_address.ends_with('/')) options_.vault_address.pop_back();
}

Status SecretSources::check(const std::string& tenant, const ExternalSecret& secret) const {
  if (secret.vault_path.has_value() == secret.aws_secret_arn.has_value()) {
    return fail(Code::invalid, "a source has either a vault_path or an aws_secret_arn");
  }
  if (secret.vault_path) {
    if (options_.vault_address.empty())
      return fail(Code::forbidden, "the server's setting vault_address is not set");
    return context(storage::check_object_name(*secret.vault_path), "vault_path");
  }
  const Arn arn = TRY(parse_secret_arn(secret.aws_secret_arn.value_or("")));
  if (options_.aws_secret_prefix.empty())
    return fail(Code::forbidden, "the server's setting aws_secret_prefix is not set");
  const std::string prefix = prefix_of(options_.aws_secret_prefix, tenant);
  if (!arn.resource.starts_with(concat(kSecretResource, prefix)))
    return fail(Code::forbidden, "the secret's name in AWS must start with ", prefix);
  return {};
}

Result<Secret> SecretSources::fetch(const std::string& tenant, const ExternalSecret& secret) const {
  TRY(check(tenant, secret));
  if (secret.vault_path) return from_vault(tenant, *secret.vault_path, secret.field.value_or("value"));
  return from_aws(secret.aws_secret_arn.value_or(""), secret.field);
}

Result<Secret> SecretSources::from_vault(const std::string& tenant, const std::string& path,
                                         const std::string& field) const {
  const RemoteRequest request{
      .url = concat(options_.vault_address, "/v1/", prefix_of(options_.vault_secret_prefix, tenant), path),
      .headers = {concat("X-Vault-Token: ", trim(options_.vault_token.reveal()))}};
  const json::value reply = TRY(body_of("Vault", call_remote(request)));
  // Version 2 of the KV engine wraps the fields once more than version 1.
  const json::value inner = value_at(reply, "/data/data");
  return text_of(inner.is_object() ? inner : value_at(reply, "/data"), field);
}

Result<Secret> SecretSources::from_aws(const std::string& text,
                                       const std::optional<std::string>& field) const {
  const Arn arn = TRY(parse_secret_arn(text));
  const AwsRequest request{.arn = arn,
                           .target = "secretsmanager.GetSecretValue",
                           .body = {{"SecretId", text}},
                           .endpoint = options_.aws_secrets_endpoint};
  const json::value reply = TRY(body_of("AWS Secrets Manager", call_aws(options_.aws, request)));
  Secret whole = TRY(text_of(reply, "SecretString"));
  if (!field) return whole;
  return text_of(parse_json(whole.reveal()).value_or(nullptr), *field);
}

}  // namespace space::keys
