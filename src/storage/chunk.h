// A chunk is a piece of a file or a node of a manifest, named by a keyed hash of its content.
#pragma once

#include <array>
#include <boost/unordered/unordered_flat_set.hpp>
#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "storage/cipher.h"

namespace space::storage {

inline constexpr size_t kChunkBytes = 16384;

// No two key domains or kinds share an id, since each has its own naming key.
struct ChunkId {
  static constexpr size_t kBytes = 16;
  std::array<char, kBytes> bytes{};

  static ChunkId from(std::string_view text) {
    ChunkId id;
    text.copy(id.bytes.data(), kBytes);
    return id;
  }
  std::string_view view() const { return {bytes.data(), kBytes}; }
  bool operator==(const ChunkId&) const = default;

  friend size_t hash_value(const ChunkId& id) {
    size_t hash = 0;
    std::memcpy(&hash, id.bytes.data(), sizeof hash);
    return hash;
  }
};

using ChunkSet = boost::unordered_flat_set<ChunkId>;

inline constexpr size_t kPieceBytes = 4096;
inline constexpr size_t kPiecesInChunk = kChunkBytes / kPieceBytes;

inline std::string_view page_of(std::string_view chunk, size_t page) {
  return chunk.substr(page * kPieceBytes, kPieceBytes);
}

// One page of a stored chunk. Without a domain it stands for zeros.
struct Piece {
  std::string domain;
  ChunkId id;
  uint8_t page = 0;

  bool operator==(const Piece&) const = default;
};

// A chunk and the key domain whose packs hold it. Without a domain it stands for zeros.
struct Ref {
  std::string domain;
  ChunkId id;
  // If there are any, the chunk is a patchwork: it is not stored, but put together from these.
  std::vector<Piece> pieces;

  bool is_hole() const { return domain.empty(); }
  bool operator==(const Ref&) const = default;
};

// Data is sealed with its domain's key, and tree nodes with the structure key. The numbers are stored.
enum class ChunkKind : uint8_t { data = 1, tree = 2 };

// What the chunks of one pack have in common.
struct Sealing {
  std::string domain;
  ChunkKind kind = ChunkKind::data;
  std::string key_id;

  std::string_view key_domain() const { return kind == ChunkKind::tree ? kStructureDomain : domain; }
  auto operator<=>(const Sealing&) const = default;
};

struct ChunkKey {
  Sealing sealing;
  Secret naming;
  Secret encrypting;

  ChunkId name(std::string_view plain) const { return ChunkId::from(keyed_hash(naming, plain)); }
};

// Compresses and encrypts for one operation, and keeps that operation's keys. Safe from any thread.
class ChunkCodec {
 public:
  explicit ChunkCodec(KeyRing& keys) : keys_(keys) {}

  // The keys live as long as the codec.
  Result<const ChunkKey*> current_key(const std::string& domain, ChunkKind kind);
  Result<const ChunkKey*> key_of(const Sealing& sealing);

  static Result<std::string> encode(const ChunkKey& key, const ChunkId& id, std::string_view plain);
  static Result<std::string> decode(const ChunkKey& key, const ChunkId& id, std::string_view stored);

 private:
  const ChunkKey* keep(const Sealing& sealing, const Secret& secret);

  KeyRing& keys_;
  std::mutex mutex_;
  std::map<Sealing, ChunkKey> known_;
  std::map<std::pair<std::string, ChunkKind>, const ChunkKey*> current_;
};

}  // namespace space::storage
