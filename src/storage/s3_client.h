// Signed requests to an S3 server, over libcurl.
#pragma once

#include <mutex>

#include "http/remote.h"
#include "storage/object_store.h"

namespace space::storage {

struct S3Request {
  std::string method;
  std::string target;  // "/bucket/key?query", with the query encoded and sorted.
  std::vector<std::string> headers;
  std::string_view body;
  size_t reply_limit = 0;  // What a reply may hold beyond the size of an error document.
};

using S3Reply = http::RemoteReply;

// Safe from any thread. Keeps connections open between calls.
class S3Client {
 public:
  explicit S3Client(ObjectStoreOptions options) : options_(std::move(options)) {}

  // Retries what may pass, until the call's time is up or the attempts are spent.
  Result<S3Reply> send(const S3Request& request);

 private:
  const ObjectStoreOptions options_;
  std::mutex mutex_;
  std::vector<http::Remote> idle_;
};

}  // namespace space::storage
