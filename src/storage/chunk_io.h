// Reading and writing chunks in bulk, for one operation.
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
  // Takes the chunks of one request, and is then told that they were all.
  struct Taker {
    OnChunk take;
    std::function<Status()> finish = [] { return Status(); };
  };
  using OnDamage = std::function<void(const Ref&, const Error&)>;

  // With `on_damage`, a chunk that cannot be opened goes there and reading goes on.
  ChunkReader(ChunkStore& store, std::stop_token stop, OnDamage on_damage = {});

  // With one request for chunks that lie near each other. Without `on_damage`, several requests are made at
  // once, and each calls `on_chunk` on its own thread.
  Status read(std::span<const Ref> refs, const OnChunk& on_chunk);
  Status read_by_request(std::span<const Ref> refs, const std::function<Taker()>& new_taker);

 private:
  struct Wanted {
    const Ref* ref = nullptr;
    size_t position = 0;
    Location at;
  };

  // `searched` has the domains in which a search has failed, and is not made again.
  Status add_wanted(const Ref& ref, size_t position, std::vector<Wanted>& wanted,
                    std::set<std::string>& searched);
  Status read_run(std::span<const Wanted> run, const Taker& taker, std::vector<Wanted>& moved);
  Result<std::string> open(const Wanted& wanted, std::string_view stored);
  Status tolerate(const Ref& ref, const Error& error);

  ChunkStore& store_;
  std::stop_token stop_;
  OnDamage on_damage_;
  ChunkCodec codec_;
};

struct EncodedChunk {
  const Sealing* sealing = nullptr;
  ChunkId id;
  std::string stored;
};

// Gathers encoded chunks into packs, and uploads each as it fills. Several threads may add at once.
class PackWriter {
 public:
  explicit PackWriter(ChunkStore& store) : store_(store) {}

  // They stay together, so that they can be read together.
  Status add(std::span<const EncodedChunk> chunks);
  Status flush();

  uint64_t written_bytes() const { return written_bytes_; }
  uint64_t written_packs() const { return written_packs_; }

 private:
  Status upload(PackBuilder pack);

  ChunkStore& store_;
  std::mutex mutex_;
  std::map<Sealing, PackBuilder> open_;
  std::vector<std::string> spare_room_;
  std::atomic<uint64_t> written_bytes_ = 0;
  std::atomic<uint64_t> written_packs_ = 0;
};

}  // namespace space::storage
