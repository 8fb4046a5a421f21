// The body of a reply that libcurl receives, held in memory up to a limit.
#pragma once

#include <curl/curl.h>

#include <string>

namespace space::storage {

// It must outlive the transfer, which fails with CURLE_WRITE_ERROR rather than pass the limit.
class CurlBody {
 public:
  CurlBody(CURL* transfer, size_t limit) : limit_(limit) {
    curl_easy_setopt(transfer, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(transfer, CURLOPT_WRITEDATA, this);
  }
  CurlBody(const CurlBody&) = delete;
  CurlBody& operator=(const CurlBody&) = delete;

  std::string take() { return std::move(bytes_); }

 private:
  static size_t receive(char* bytes, size_t /*one*/, size_t count, void* self) {
    auto& body = *static_cast<CurlBody*>(self);
    if (body.bytes_.size() + count > body.limit_) return 0;
    body.bytes_.append(bytes, count);
    return count;
  }

  const size_t limit_;
  std::string bytes_;
};

}  // namespace space::storage
