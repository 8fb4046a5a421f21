#include "base/digest.h"

#include <openssl/evp.h>
#include <openssl/sha.h>

#include "base/files.h"
#include "base/limits.h"

namespace space {

std::string sha256(std::string_view bytes) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(raw(bytes), bytes.size(), raw_out(digest.data()));
  return digest;
}

RunningDigest::RunningDigest() : state_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  if (!state_ || EVP_DigestInit_ex(state_.get(), EVP_sha256(), nullptr) != 1) throw std::bad_alloc();
}

void RunningDigest::add(std::string_view bytes) {
  EVP_DigestUpdate(state_.get(), bytes.data(), bytes.size());
}

std::string RunningDigest::finish_as_hex() {
  std::string bytes(SHA256_DIGEST_LENGTH, '\0');
  EVP_DigestFinal_ex(state_.get(), raw_out(bytes.data()), nullptr);
  EVP_DigestInit_ex(state_.get(), EVP_sha256(), nullptr);
  return to_hex(bytes);
}

Result<std::string> digest_of_file(const fs::path& file) {
  const Fd opened = TRY(open_file(file, O_RDONLY));
  RunningDigest digest;
  std::string piece(256 * kKiB, '\0');
  for (uint64_t at = 0, size = 0; (size = TRY(read_at(opened.get(), piece, at))) > 0; at += size)
    digest.add({piece.data(), size});
  return digest.finish_as_hex();
}

std::string to_base64(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(raw_out(text.data()), raw(bytes), static_cast<int>(bytes.size()));
  return text;
}

Result<std::string> from_base64(std::string_view text) {
  // OpenSSL skips outer spaces, and takes padding anywhere.
  const size_t padding = text.ends_with("==") ? 2 : text.ends_with('=') ? 1 : 0;
  std::string bytes(text.size() / 4 * 3, '\0');
  if (text.size() % 4 != 0 || text.substr(0, text.size() - padding).contains('=') ||
      EVP_DecodeBlock(raw_out(bytes.data()), raw(text), static_cast<int>(text.size())) != std::ssize(bytes)) {
    return fail(Code::invalid, "malformed base64");
  }
  bytes.resize(bytes.size() - padding);
  return bytes;
}

}  // namespace space
