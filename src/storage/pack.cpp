#include "storage/pack.h"

#include "base/ids.h"
#include "base/limits.h"
#include "storage/bulk_io.h"
#include "storage/envelope.h"

namespace space::storage {
namespace {

constexpr std::string_view kPackMagic = "SPPK";
constexpr size_t kSmallPackBytes = 128 * kKiB;
constexpr size_t kFullPackBytes = 8 * kMiB;
constexpr size_t kFullPackChunks = 16384;

}  // namespace

Result<PackIndex> read_pack_index(ObjectStore& objects, KeyRing& keys, const std::string& name) {
  const Envelope envelope = TRY(read_envelope(objects, keys, kPackMagic, name));
  Decoder in(envelope.body);
  PackIndex index{.name = name};
  index.sealing.domain = in.text();
  index.sealing.kind = static_cast<ChunkKind>(in.number<uint8_t>());
  index.sealing.key_id = in.text();
  for (uint32_t offset = envelope.size; in.has_more(); offset += index.entries.back().length) {
    const ChunkId id = ChunkId::from(in.bytes(ChunkId::kBytes));
    index.entries.push_back({.id = id, .offset = offset, .length = in.number<uint32_t>()});
  }
  if (index.sealing.kind != ChunkKind::data && index.sealing.kind != ChunkKind::tree) {
    return damaged(name, "it is sealed in a way that this release does not know; upgrade Spaceport",
                   Code::failed_precondition);
  }
  if (in.failed() || index.entries.empty()) return damaged(name, "its list of chunks is malformed");
  return index;
}

PackBuilder::PackBuilder(const Sealing& sealing, std::string room)
    : index_{.name = new_id(concat(kPacksFolder, '/', sealing.domain, '/')), .sealing = sealing},
      chunks_(std::move(room)) {}

void PackBuilder::add(const ChunkId& id, std::string_view stored) {
  // Most packs are small or full. A full one needs room for the last chunk and the envelope.
  if (chunks_.size() > kSmallPackBytes && chunks_.capacity() < kFullPackBytes)
    chunks_ = std::move(large_string(kFullPackBytes + kMiB).append(chunks_));
  index_.entries.push_back({.id = id,
                            .offset = static_cast<uint32_t>(chunks_.size()),
                            .length = static_cast<uint32_t>(stored.size())});
  chunks_ += stored;
}

bool PackBuilder::is_full() const {
  return chunks_.size() >= kFullPackBytes || index_.entries.size() >= kFullPackChunks;
}

Result<PackIndex> PackBuilder::upload(ObjectStore& objects, KeyRing& keys) {
  std::string body;
  put_text(body, index_.sealing.domain);
  put_number(body, static_cast<uint8_t>(index_.sealing.kind));
  put_text(body, index_.sealing.key_id);
  for (const PackEntry& entry : index_.entries) {
    body += entry.id.view();
    put_number(body, entry.length);
  }
  const std::string envelope = TRY(seal_envelope(keys, kPackMagic, index_.name, body));
  for (PackEntry& entry : index_.entries) entry.offset += envelope.size();
  TRY(objects.put(index_.name, chunks_.insert(0, envelope)));
  return std::move(index_);
}

std::string PackBuilder::take_room() && {
  chunks_.clear();
  return std::move(chunks_);
}

}  // namespace space::storage
