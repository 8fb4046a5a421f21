#include "storage/page_finder.h"

#include <openssl/evp.h>

#include <algorithm>

#include "base/digest.h"
#include "base/limits.h"

namespace space::storage {
namespace {

// That takes about 90 MiB of memory.
constexpr size_t kMostNotedChunks = 8 * kGiB / kChunkBytes;

}  // namespace

// GMAC, which is several times quicker than SHA-256. Its key and its tags never leave this process, so
// whatever a guest writes, two pages that differ have the same tag by a chance of 2^-119.
PageFinder::Tag PageFinder::tag_of(std::string_view page) {
  static const Secret key = random_key();
  static constexpr std::array<unsigned char, 12> kNonce{};
  thread_local const std::unique_ptr<EVP_CIPHER_CTX, decltype(&EVP_CIPHER_CTX_free)> gcm(EVP_CIPHER_CTX_new(),
                                                                                         EVP_CIPHER_CTX_free);
  thread_local const bool has_key =
      gcm && EVP_EncryptInit_ex(gcm.get(), EVP_aes_256_gcm(), nullptr, raw(key.reveal()), nullptr) == 1;
  Tag tag{};
  unsigned char unused = 0;
  int written = 0;
  // These fail only without memory.
  if (!has_key || EVP_EncryptInit_ex(gcm.get(), nullptr, nullptr, nullptr, kNonce.data()) != 1 ||
      EVP_EncryptUpdate(gcm.get(), nullptr, &written, raw(page), static_cast<int>(page.size())) != 1 ||
      EVP_EncryptFinal_ex(gcm.get(), &unused, &written) != 1 ||
      EVP_CIPHER_CTX_ctrl(gcm.get(), EVP_CTRL_GCM_GET_TAG, sizeof tag, tag.data()) != 1)
    std::abort();
  return tag;
}

void PageFinder::note(std::string_view chunk, const Ref& ref) {
  std::array<Tag, kPiecesInChunk> tags{};
  for (size_t page = 0; page < tags.size(); ++page) tags.at(page) = tag_of(page_of(chunk, page));
  const std::scoped_lock lock(mutex_);
  if (chunks_.size() == kMostNotedChunks) return;
  for (size_t page = 0; page < tags.size(); ++page)
    pages_.push_back({tags.at(page), static_cast<uint32_t>(chunks_.size()), static_cast<uint8_t>(page)});
  chunks_.push_back(ref);
}

void PageFinder::finish() {
  std::ranges::sort(pages_, {}, &Page::tag);
}

std::optional<Piece> PageFinder::find(std::string_view page) const {
  if (pages_.empty()) return std::nullopt;
  const Tag tag = tag_of(page);
  const auto found = std::ranges::lower_bound(pages_, tag, {}, &Page::tag);
  if (found == pages_.end() || found->tag != tag) return std::nullopt;
  const Ref& chunk = chunks_[found->chunk];
  return Piece{.domain = chunk.domain, .id = chunk.id, .page = found->number};
}

}  // namespace space::storage
