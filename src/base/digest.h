// Hashes and base64. For the host only: the guest agent does not link OpenSSL.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "base/result.h"

struct evp_md_ctx_st;

namespace space {

// Bytes as OpenSSL takes them, and gives them.
inline const unsigned char* raw(std::string_view bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}
inline unsigned char* raw_out(char* bytes) {
  return reinterpret_cast<unsigned char*>(bytes);
}

// The 32 raw bytes.
std::string sha256(std::string_view bytes);

// The SHA-256 of all that has been added.
class RunningDigest {
 public:
  RunningDigest();
  void add(std::string_view bytes);
  // And begins anew.
  std::string finish_as_hex();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> state_;
};

// The SHA-256 of a file of any size, in hex.
Result<std::string> digest_of_file(const std::filesystem::path& file);

std::string to_base64(std::string_view bytes);
Result<std::string> from_base64(std::string_view text);

}  // namespace space
