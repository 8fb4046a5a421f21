// Reading and writing chunks in bulk, for one operation on one thread.
#pragma once

#include <span>
#include <stop_token>

#include "storage/chunk_store.h"

namespace space::storage {

Status check_not_stopped(const std::stop_token& stop);

class ChunkReader {
 public:
  // Takes the position of a chunk among those asked for, and its content.
  using OnChunk = std::function<Status(size_t, std::string_view)>;
  using OnDamage = std::function<void(const Ref&, const Error&)>;

  // With `on_damage`, a chunk that cannot be opened goes there and reading goes on.
  ChunkReader(ChunkStore& store, std::stop_token stop, OnDamage on_damage = {});

  // In the order of storage, with one request for chunks that lie near each other.
  Status read(std::span<const Ref> refs, const OnChunk& on_chunk);

 private:
  struct Wanted {
    const Ref* ref = nullptr;
    size_t position = 0;
    Location at;
  };

  // `searched` has the domains in which a search has failed, and is not made again.
  Status add_wanted(const Ref& ref, size_t position, std::vector<Wanted>& wanted,
                    std::set<std::string>& searched);
  Status read_run(std::span<const Wanted> run, const OnChunk& on_chunk, std::vector<Wanted>& moved);
  Result<std::string> open(const Wanted& wanted, std::string_view stored);
  Status tolerate(const Ref& ref, const Error& error);

  ChunkStore& store_;
  std::stop_token stop_;
  OnDamage on_damage_;
  ChunkCodec codec_;
};

// Gathers encoded chunks into packs, and uploads each as it fills.
class PackWriter {
 public:
  explicit PackWriter(ChunkStore& store) : store_(store) {}

  Status add(const Sealing& sealing, const ChunkId& id, std::string_view stored);
  Status flush();

  uint64_t written_bytes() const { return written_bytes_; }
  uint64_t written_packs() const { return written_packs_; }

 private:
  Status upload(std::map<Sealing, PackBuilder>::iterator pack);

  ChunkStore& store_;
  std::map<Sealing, PackBuilder> open_;
  uint64_t written_bytes_ = 0;
  uint64_t written_packs_ = 0;
};

}  // namespace space::storage
