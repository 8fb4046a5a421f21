// A pack is one object: an envelope that lists its chunks, then the chunks. It never changes.
#pragma once

#include <vector>

#include "storage/chunk.h"
#include "storage/object_store.h"

namespace space::storage {

struct PackEntry {
  ChunkId id;
  uint32_t offset = 0;  // In the object.
  uint32_t length = 0;
};

struct PackIndex {
  std::string name;
  Sealing sealing;
  std::vector<PackEntry> entries;  // Never empty.

  uint32_t object_size() const { return entries.back().offset + entries.back().length; }
};

Result<PackIndex> read_pack_index(ObjectStore& objects, KeyRing& keys, const std::string& name);

// Gathers encoded chunks for one pack. One begun later gets a name that sorts later.
class PackBuilder {
 public:
  // `room` is an empty string whose capacity it may use.
  explicit PackBuilder(const Sealing& sealing, std::string room = {});

  void add(const ChunkId& id, std::string_view stored);
  bool is_full() const;
  Result<PackIndex> upload(ObjectStore& objects, KeyRing& keys);
  // After the upload, for the next pack.
  std::string take_room() &&;

 private:
  PackIndex index_;
  std::string chunks_;
};

}  // namespace space::storage
