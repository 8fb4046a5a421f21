#include "storage/chunk.h"

#include <zstd.h>

#include <bitset>
#include <memory>

namespace space::storage {
namespace {

// Below level 1, zstd looks for repeats but does not count bytes, which is most of what it spends on noise.
int compression_level_for(std::string_view plain) {
  constexpr size_t kStride = 63;
  // Of 260 random bytes about 163 differ, and of text under 80.
  constexpr size_t kValuesOfNoise = 148;
  std::bitset<256> seen;
  for (size_t at = 0; at < plain.size(); at += kStride) seen.set(static_cast<uint8_t>(plain[at]));
  return seen.count() >= kValuesOfNoise ? -1 : 1;
}

// A key for each chunk keeps random nonces safe at any volume. Nothing here depends on the pack, so a
// chunk moves between packs without its domain's key.
Secret key_for(const ChunkKey& key, const ChunkId& id) {
  return derive_key(key.encrypting, id.view());
}

}  // namespace

Result<const ChunkKey*> ChunkCodec::current_key(const std::string& domain, ChunkKind kind) {
  const std::scoped_lock lock(mutex_);
  const ChunkKey*& current = current_[{domain, kind}];
  if (current == nullptr) {
    Sealing sealing{.domain = domain, .kind = kind};
    const DataKey key = TRY(keys_.current(sealing.key_domain()));
    sealing.key_id = key.id;
    current = keep(sealing, key.secret);
  }
  return current;
}

Result<const ChunkKey*> ChunkCodec::key_of(const Sealing& sealing) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = known_.find(sealing); found != known_.end()) return &found->second;
  const DataKey key = TRY(keys_.find(sealing.key_domain(), sealing.key_id));
  return keep(sealing, key.secret);
}

const ChunkKey* ChunkCodec::keep(const Sealing& sealing, const Secret& secret) {
  const std::string scope = concat(sealing.kind == ChunkKind::tree ? "/tree/" : "/data/", sealing.domain);
  const ChunkKey key{.sealing = sealing,
                     .naming = derive_key(secret, concat("name", scope)),
                     .encrypting = derive_key(secret, concat("seal", scope))};
  return &known_.try_emplace(sealing, key).first->second;
}

Result<std::string> ChunkCodec::encode(const ChunkKey& key, const ChunkId& id, std::string_view plain) {
  thread_local const std::unique_ptr<ZSTD_CCtx, size_t (*)(ZSTD_CCtx*)> compressor(ZSTD_createCCtx(),
                                                                                   ZSTD_freeCCtx);
  std::array<char, ZSTD_COMPRESSBOUND(kChunkBytes)> packed;
  const size_t size = ZSTD_compressCCtx(compressor.get(), packed.data(), packed.size(), plain.data(),
                                        plain.size(), compression_level_for(plain));
  if (ZSTD_isError(size) != 0) return fail(Code::internal, "compress a chunk: ", ZSTD_getErrorName(size));
  return seal(key_for(key, id), {packed.data(), size}, id.view());
}

Result<std::string> ChunkCodec::decode(const ChunkKey& key, const ChunkId& id, std::string_view stored) {
  thread_local const std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> decompressor(ZSTD_createDCtx(),
                                                                                     ZSTD_freeDCtx);
  const std::string packed = TRY(unseal(key_for(key, id), stored, id.view()));
  std::string plain(kChunkBytes, '\0');
  const size_t size =
      ZSTD_decompressDCtx(decompressor.get(), plain.data(), plain.size(), packed.data(), packed.size());
  if (ZSTD_isError(size) != 0)
    return fail(Code::corrupt, "it does not decompress: ", ZSTD_getErrorName(size));
  plain.resize(size);
  return plain;
}

}  // namespace space::storage
