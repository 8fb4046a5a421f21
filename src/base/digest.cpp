#include "base/digest.h"

#include <openssl/evp.h>
#include <openssl/sha.h>

namespace space {
namespace {

const unsigned char* raw(std::string_view bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

unsigned char* raw(std::string& bytes) {
  return reinterpret_cast<unsigned char*>(bytes.data());
}

}  // namespace

std::string sha256(std::string_view bytes) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(raw(bytes), bytes.size(), raw(digest));
  return digest;
}

std::string to_base64(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(raw(text), raw(bytes), static_cast<int>(bytes.size()));
  return text;
}

Result<std::string> from_base64(std::string_view text) {
  // OpenSSL skips outer spaces, and takes padding anywhere.
  const size_t padding = text.ends_with("==") ? 2 : text.ends_with('=') ? 1 : 0;
  std::string bytes(text.size() / 4 * 3, '\0');
  if (text.size() % 4 != 0 || text.substr(0, text.size() - padding).contains('=') ||
      EVP_DecodeBlock(raw(bytes), raw(text), static_cast<int>(text.size())) != std::ssize(bytes)) {
    return fail(Code::invalid, "malformed base64");
  }
  bytes.resize(bytes.size() - padding);
  return bytes;
}

}  // namespace space
