#include "keys/remote_call.h"

#include <curl/curl.h>

#include "base/limits.h"
#include "base/undo.h"
#include "storage/curl_body.h"

namespace space::keys {
namespace {

constexpr long kCallSeconds = 10;
constexpr size_t kReplyBytes = kMiB;

using TextOptions = std::vector<std::pair<CURLoption, std::string>>;

Result<RemoteReply> perform(const RemoteRequest& request, const TextOptions& options) {
  CURL* curl = curl_easy_init();
  curl_slist* headers = nullptr;
  const Undo release([&] {
    curl_easy_cleanup(curl);
    curl_slist_free_all(headers);
  });
  for (const std::string& header : request.headers) headers = curl_slist_append(headers, header.c_str());
  for (const auto& [option, value] : options) curl_easy_setopt(curl, option, value.c_str());
  if (request.body) curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request.body->c_str());
  std::string authorities = request.ca_pem;
  curl_blob blob{.data = authorities.data(), .len = authorities.size(), .flags = CURL_BLOB_COPY};
  if (!authorities.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO_BLOB, &blob);
    curl_easy_setopt(curl, CURLOPT_CAPATH, nullptr);
  }
  storage::CurlBody body(curl, kReplyBytes);
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_TIMEOUT, kCallSeconds);
  if (const CURLcode outcome = curl_easy_perform(curl); outcome != CURLE_OK)
    return fail(Code::unavailable, curl_easy_strerror(outcome));
  RemoteReply reply;
  reply.body = parse_json(body.take()).value_or(nullptr);
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &reply.status);
  return reply;
}

}  // namespace

std::optional<Arn> Arn::parse(std::string_view text) {
  const std::vector<std::string_view> parts = split(text, ':');
  if (text.size() > limits::kPathBytes || parts.size() < 6 || parts[0] != "arn" || parts[3].empty() ||
      parts[3].find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") != std::string_view::npos) {
    return std::nullopt;
  }
  return Arn{.partition = std::string(parts[1]),
             .service = std::string(parts[2]),
             .region = std::string(parts[3]),
             .resource = std::string(parts[5].begin(), text.end())};
}

Result<RemoteReply> call_remote(const RemoteRequest& request) {
  return perform(request, {});
}

Result<RemoteReply> call_aws(const AwsCredentials& credentials, const AwsRequest& request) {
  const Arn& arn = request.arn;
  RemoteRequest signed_request{
      .url = request.endpoint,
      .headers = {"Content-Type: application/x-amz-json-1.1", concat("X-Amz-Target: ", request.target)},
      .body = json::serialize(request.body),
      .ca_pem = request.ca_pem};
  if (signed_request.url.empty()) {
    signed_request.url = concat("https://", arn.service, '.', arn.region, ".amazonaws.com",
                                arn.partition == "aws-cn" ? ".cn/" : "/");
  }
  // Credentials often come from files that end with a newline.
  if (const std::string_view token = trim(credentials.session_token.reveal()); !token.empty())
    signed_request.headers.push_back(concat("X-Amz-Security-Token: ", token));
  return perform(signed_request,
                 {{CURLOPT_AWS_SIGV4, concat("aws:amz:", arn.region, ':', arn.service)},
                  {CURLOPT_USERNAME, std::string(trim(credentials.access_key_id))},
                  {CURLOPT_PASSWORD, std::string(trim(credentials.secret_access_key.reveal()))}});
}

const json::value* member_of(const json::value* object, std::string_view name) {
  return object != nullptr && object->is_object() ? object->get_object().if_contains(name) : nullptr;
}

std::optional<std::string> text_in(const json::value* object, std::string_view name) {
  const json::value* value = member_of(object, name);
  if (value == nullptr || !value->is_string()) return std::nullopt;
  return std::string(value->get_string());
}

}  // namespace space::keys
