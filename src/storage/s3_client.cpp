#include "storage/s3_client.h"

#include <thread>

#include "base/digest.h"
#include "base/ids.h"
#include "base/limits.h"
#include "base/undo.h"

namespace space::storage {
namespace {

constexpr int kAttempts = 7;
constexpr Duration kFirstPause = 100ms;
constexpr Duration kConnectTime = 5s;
constexpr size_t kIdleConnections = 16;
constexpr size_t kErrorDocumentBytes = 64 * kKiB;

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

http::RemoteCall signed_call(const ObjectStoreOptions& options, const S3Request& request) {
  http::RemoteCall call{
      .method = request.method,
      .url = concat(options.endpoint, request.target),
      .headers = request.headers,
      .aws = http::AwsSigning{options.region, "s3", options.access_key_id, options.secret_access_key.reveal(),
                              options.session_token.reveal()},
      .reply_limit = request.reply_limit + kErrorDocumentBytes,
      .connect_time = kConnectTime,
      .deadline = after(options.call_time)};
  call.headers.push_back(concat("x-amz-content-sha256: ", to_hex(sha256(request.body))));
  if (request.method == "PUT") {
    call.headers.emplace_back("Content-Type: application/octet-stream");
    call.body = request.body;
  }
  return call;
}

}  // namespace

Result<S3Reply> S3Client::send(const S3Request& request) {
  std::optional<http::Remote> connection;
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    connection = std::move(idle_.back());
    idle_.pop_back();
  }
  if (!connection) connection.emplace();
  const Undo give_back([&] {
    const std::scoped_lock lock(mutex_);
    if (idle_.size() < kIdleConnections) idle_.push_back(std::move(*connection));
  });

  const http::RemoteCall call = signed_call(options_, request);
  Duration pause = kFirstPause;
  for (int attempt = 1;; ++attempt, pause *= 2) {
    Result<S3Reply> reply = connection->call(call);
    if (!may_pass(reply) || attempt == kAttempts || after(2 * pause) >= call.deadline) return reply;
    std::this_thread::sleep_for(jittered(pause));
  }
}

}  // namespace space::storage
