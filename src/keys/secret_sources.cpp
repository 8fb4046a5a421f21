#include "keys/secret_sources.h"

#include <curl/curl.h>

#include <memory>

#include "base/json.h"
#include "base/limits.h"
#include "base/undo.h"
#include "storage/object_store.h"

namespace space::keys {
namespace {

constexpr long kCallSeconds = 10;
constexpr size_t kReplyBytes = kMiB;

struct Arn {
  std::string partition;
  std::string region;
  std::string name;
};

struct Request {
  std::string url;
  std::vector<std::string> headers;
  std::vector<std::pair<CURLoption, std::string>> options;
};

Result<Arn> parse_arn(const std::string& text) {
  const std::vector<std::string_view> parts = split(text, ':');
  if (text.size() > limits::kPathBytes || parts.size() != 7 || parts[0] != "arn" ||
      parts[2] != "secretsmanager" || parts[5] != "secret" || parts[3].empty() ||
      parts[3].find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") != std::string_view::npos) {
    return fail(Code::invalid, "an ARN has the form arn:aws:secretsmanager:REGION:ACCOUNT:secret:NAME");
  }
  return Arn{std::string(parts[1]), std::string(parts[3]), std::string(parts[6])};
}

std::string prefix_of(std::string prefix, const std::string& tenant) {
  constexpr std::string_view kPlace = "{tenant}";
  if (const size_t at = prefix.find(kPlace); at != std::string::npos)
    prefix.replace(at, kPlace.size(), tenant);
  if (!prefix.ends_with('/')) prefix += '/';
  return prefix;
}

size_t collect(char* bytes, size_t /*one*/, size_t count, void* into) {
  return static_cast<std::string*>(into)->append(bytes, count).size() > kReplyBytes ? 0 : count;
}

Result<json::value> call(std::string_view service, const Request& request) {
  CURL* curl = curl_easy_init();
  curl_slist* headers = nullptr;
  const Undo release([&] {
    curl_easy_cleanup(curl);
    curl_slist_free_all(headers);
  });
  for (const std::string& header : request.headers) headers = curl_slist_append(headers, header.c_str());
  for (const auto& [option, value] : request.options) curl_easy_setopt(curl, option, value.c_str());
  std::string body;
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_TIMEOUT, kCallSeconds);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, collect);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &body);
  if (const CURLcode outcome = curl_easy_perform(curl); outcome != CURLE_OK) {
    return fail(Code::unavailable, service, ": ", curl_easy_strerror(outcome));
  }
  long status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  if (status != 200) return fail(Code::unavailable, service, " answered with status ", status);
  return parse_json(body).value_or(nullptr);
}

const json::value* member(const json::value* object, std::string_view name) {
  return object != nullptr && object->is_object() ? object->get_object().if_contains(name) : nullptr;
}

Result<Secret> text_of(const json::value* object, std::string_view field) {
  const json::value* value = member(object, field);
  if (value == nullptr || !value->is_string())
    return fail(Code::not_found, "it has no text field '", field, "'");
  return Secret(std::string(value->get_string()));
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
  const Arn arn = TRY(parse_arn(secret.aws_secret_arn.value_or("")));
  if (options_.aws_secret_prefix.empty())
    return fail(Code::forbidden, "the server's setting aws_secret_prefix is not set");
  const std::string prefix = prefix_of(options_.aws_secret_prefix, tenant);
  if (!arn.name.starts_with(prefix))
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
  const json::value reply = TRY(call(
      "Vault",
      {.url = concat(options_.vault_address, "/v1/", prefix_of(options_.vault_secret_prefix, tenant), path),
       .headers = {concat("X-Vault-Token: ", options_.vault_token.reveal())}}));
  // Version 2 of the KV engine wraps the fields once more than version 1.
  const json::value* data = member(&reply, "data");
  const json::value* inner = member(data, "data");
  return text_of(inner != nullptr && inner->is_object() ? inner : data, field);
}

Result<Secret> SecretSources::from_aws(const std::string& text,
                                       const std::optional<std::string>& field) const {
  const Arn arn = TRY(parse_arn(text));
  Request request{
      .url = options_.aws_secrets_endpoint,
      .headers = {"Content-Type: application/x-amz-json-1.1", "X-Amz-Target: secretsmanager.GetSecretValue"},
      .options = {{CURLOPT_AWS_SIGV4, concat("aws:amz:", arn.region, ":secretsmanager")},
                  {CURLOPT_USERNAME, options_.aws_access_key_id},
                  {CURLOPT_PASSWORD, std::string(options_.aws_secret_access_key.reveal())},
                  {CURLOPT_COPYPOSTFIELDS, json::serialize(json::object{{"SecretId", text}})}}};
  if (request.url.empty()) {
    request.url = concat("https://secretsmanager.", arn.region, ".amazonaws.com",
                         arn.partition == "aws-cn" ? ".cn/" : "/");
  }
  if (const std::string_view token = options_.aws_session_token.reveal(); !token.empty()) {
    request.headers.push_back(concat("X-Amz-Security-Token: ", token));
  }
  const json::value reply = TRY(call("AWS Secrets Manager", request));
  Secret whole = TRY(text_of(&reply, "SecretString"));
  if (!field) return whole;
  const json::value fields = parse_json(whole.reveal()).value_or(nullptr);
  return text_of(&fields, *field);
}

}  // namespace space::keys
