// Signed requests to an S3 server, over libcurl.
#pragma once

#include <mutex>

#include "storage/object_store.h"

namespace space::storage {

struct S3Request {
  std::string method;
  // "/bucket/key?query". libcurl signs it as given, so the query is encoded and sorted already.
  std::string target;
  std::vector<std::string> headers;
  std::string_view body;
  size_t reply_limit = 0;  // What a reply may hold beyond the size of an error document.
};

struct S3Reply {
  long status = 0;
  std::string body;
};

// Safe from any thread. Keeps connections open between calls.
class S3Client {
 public:
  explicit S3Client(ObjectStoreOptions options);
  ~S3Client();

  // Retries what may pass, until the call's time is up or the attempts are spent.
  Result<S3Reply> send(const S3Request& request);

 private:
  class Connection;

  const ObjectStoreOptions options_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Connection>> idle_;
};

}  // namespace space::storage
