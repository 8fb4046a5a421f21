#include "storage/s3_client.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <thread>

#include "base/digest.h"
#include "base/ids.h"
#include "base/limits.h"
#include "base/undo.h"
#include "storage/curl_body.h"

namespace space::storage {
namespace {

constexpr int kAttempts = 7;
constexpr Duration kFirstPause = 100ms;
constexpr long kConnectSeconds = 5;
constexpr long kStallSeconds = 15;
constexpr size_t kIdleConnections = 16;
constexpr size_t kErrorDocumentBytes = 64 * kKiB;

Code code_of(CURLcode outcome) {
  switch (outcome) {
    case CURLE_URL_MALFORMAT:
    case CURLE_PEER_FAILED_VERIFICATION:
      return Code::failed_precondition;
    default:
      return Code::unavailable;
  }
}

bool may_pass(const Result<S3Reply>& reply) {
  if (!reply) return reply.error().code == Code::unavailable;
  // 409 is S3's answer while another conditional write of the same key is under way.
  return reply->status >= 500 || reply->status == 408 || reply->status == 409 || reply->status == 429 ||
         (reply->status == 400 && reply->body.contains("<Code>RequestTimeout</Code>"));
}

// Between half of `pause` and all of it, so that clients do not return together.
Duration jittered(Duration pause) {
  return (pause / 2) + (pause * static_cast<uint8_t>(random_bytes(1)[0]) / 512);
}

}  // namespace

class S3Client::Connection {
 public:
  Result<S3Reply> send(const ObjectStoreOptions& options, const S3Request& request, Deadline deadline) {
    if (!handle_) return fail(Code::no_capacity, "libcurl cannot start");
    curl_slist* headers = nullptr;
    const Undo release([&] {
      curl_easy_reset(handle_.get());
      curl_slist_free_all(headers);
    });
    const auto add = [&](const std::string& header) { headers = curl_slist_append(headers, header.c_str()); };
    std::ranges::for_each(request.headers, add);
    add(concat("x-amz-content-sha256: ", to_hex(sha256(request.body))));
    if (const auto token = options.session_token.reveal(); !token.empty()) {
      add(concat("x-amz-security-token: ", token));
    }
    if (request.method == "PUT") {
      add("Content-Type: application/octet-stream");
      set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request.body.size()));
      set(CURLOPT_POSTFIELDS, request.body.empty() ? "" : request.body.data());
    }
    set(CURLOPT_HTTPHEADER, headers);
    set(CURLOPT_CUSTOMREQUEST, request.method.c_str());
    set(CURLOPT_URL, concat(options.endpoint, request.target).c_str());
    set(CURLOPT_AWS_SIGV4, concat("aws:amz:", options.region, ":s3").c_str());
    set(CURLOPT_USERNAME, options.access_key_id.c_str());
    set(CURLOPT_PASSWORD, std::string(options.secret_access_key.reveal()).c_str());
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, kStallSeconds);
    set(CURLOPT_TIMEOUT_MS, std::max(1L, std::chrono::ceil<Duration>(deadline - Steady::now()).count()));
    return perform(request.reply_limit + kErrorDocumentBytes);
  }

 private:
  template <typename Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(handle_.get(), option, value);
  }

  Result<S3Reply> perform(size_t limit) {
    CurlBody body(handle_.get(), limit);
    std::array<char, CURL_ERROR_SIZE> cause{};
    set(CURLOPT_ERRORBUFFER, cause.data());
    const CURLcode outcome = curl_easy_perform(handle_.get());
    if (outcome == CURLE_WRITE_ERROR) return fail(Code::too_large, "the reply is larger than was asked for");
    if (outcome != CURLE_OK) {
      return fail(code_of(outcome), cause[0] != '\0' ? cause.data() : curl_easy_strerror(outcome));
    }
    S3Reply reply{.body = body.take()};
    curl_easy_getinfo(handle_.get(), CURLINFO_RESPONSE_CODE, &reply.status);
    return reply;
  }

  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle_{curl_easy_init(), curl_easy_cleanup};
};

S3Client::S3Client(ObjectStoreOptions options) : options_(std::move(options)) {
  static std::once_flag started;
  std::call_once(started, [] { curl_global_init(CURL_GLOBAL_DEFAULT); });
}

S3Client::~S3Client() = default;

Result<S3Reply> S3Client::send(const S3Request& request) {
  std::unique_ptr<Connection> connection;
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    connection = std::move(idle_.back());
    idle_.pop_back();
  }
  if (!connection) connection = std::make_unique<Connection>();
  const Undo give_back([&] {
    const std::scoped_lock lock(mutex_);
    if (idle_.size() < kIdleConnections) idle_.push_back(std::move(connection));
  });

  const Deadline deadline = after(options_.call_time);
  Duration pause = kFirstPause;
  for (int attempt = 1;; ++attempt, pause *= 2) {
    Result<S3Reply> reply = connection->send(options_, request, deadline);
    if (!may_pass(reply) || attempt == kAttempts || after(2 * pause) >= deadline) return reply;
    std::this_thread::sleep_for(jittered(pause));
  }
}

}  // namespace space::storage
