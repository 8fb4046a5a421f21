// A snapshot's manifest: a root object that names its files, and for each file a tree of fixed height.
//
// Level 0 is the file's chunks. A node of level N refers to kFanOut things of level N - 1, so equal parts of
// two files are one subtree, and no snapshot refers to another.
#pragma once

#include "storage/chunk_io.h"

namespace space::storage {

inline constexpr size_t kFanOut = 32;
inline constexpr int kTopLevel = 5;

// Two of a VM's files. Its memory is the one that a guest maps, so it alone is worth a place in the page
// cache.
inline constexpr std::string_view kDiskName = "disk";
inline constexpr std::string_view kMemoryName = "memory";

// How many of a file's bytes one reference of this level stands for.
constexpr uint64_t span_of(int level) {
  return level == 0 ? kChunkBytes : kFanOut * span_of(level - 1);
}

using Node = std::array<Ref, kFanOut>;

std::string encode_node(const Node& node, int level);
Result<Node> decode_node(std::string_view bytes, int level);

// One part of a file, in the tree that is walked and in the tree that it is compared with.
struct Place {
  uint64_t offset = 0;
  Ref ref;
  Ref other;
  // For a part of a patchwork, the bytes of the chunk `ref` that belong at `offset`. Otherwise `length` is 0.
  uint32_t from = 0;
  uint32_t length = 0;
};

struct Walk {
  // Sees each place, at any level, where the trees differ; without another tree, that is all but the holes.
  // The walk goes below it, or passes its chunk on, only if this gives true and it is not a hole.
  std::function<Result<bool>(const Place&, int level)> enter;
  // Takes the entered chunks, many at a time. May be empty.
  std::function<Status(std::span<const Place>)> chunks;
  // Otherwise both see a patchwork's parts in its stead, and so only chunks that are stored.
  bool keeps_patchworks_whole = false;
};

// Reads many nodes at a time, in bounded memory.
Status walk(ChunkReader& reader, const Place& from, int level, const Walk& visit);
std::vector<Ref> refs_of(std::span<const Place> places);

struct StoredFile {
  std::string name;
  uint64_t size = 0;
  Ref tree;
};

struct Root {
  std::string id;
  std::string domain;
  std::string key_id;
  std::string sealed_metadata;
  std::vector<StoredFile> files;

  const StoredFile* find(std::string_view name) const;
  Status seal_metadata(KeyRing& keys, std::string_view metadata);
  Result<std::string> open_metadata(KeyRing& keys) const;
};

Result<std::string> root_name(std::string_view id);
Result<std::vector<std::string>> list_roots(ChunkStore& store);
// Gives the size of the new object.
Result<uint64_t> write_root(ChunkStore& store, const Root& root);
Result<Root> read_root(ChunkStore& store, std::string_view id);
// The snapshot stays readable while `pin` lives, even if it is removed.
Result<Root> read_and_pin_root(ChunkStore& store, Pin& pin, std::string_view id);
// The same, for a snapshot that only saves work: gives nothing if it is gone or its root is damaged.
Result<std::optional<Root>> pin_relative(ChunkStore& store, Pin& pin, std::string_view id);

}  // namespace space::storage
