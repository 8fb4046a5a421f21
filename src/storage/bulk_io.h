// Moves bytes that are wanted only once. Finding fresh pages for them, in the page cache or on the heap,
// costs more than hashing and encrypting them.
#pragma once

#include <memory>
#include <span>

#include "base/files.h"

namespace space::storage {

// Of the addresses, offsets and lengths that may go past the page cache.
inline constexpr size_t kDirectAlignment = 4096;
// Below this, waiting for the disk costs more than the page cache does.
inline constexpr size_t kLeastDirectBytes = size_t{128} << 10;

// Aligned, and not cleared.
class BulkBuffer {
 public:
  static constexpr size_t kBytes = size_t{512} << 10;

  std::span<char> bytes() const { return storage_->bytes; }

 private:
  struct alignas(kDirectAlignment) Storage {
    std::array<char, kBytes> bytes;
  };

  std::unique_ptr<Storage> storage_ = std::make_unique_for_overwrite<Storage>();
};

// Empty, with that much room in huge pages where the host has them.
std::string large_string(size_t capacity);

// From now on the descriptor goes past the page cache, if its file system can. Only these two may use it
// then.
void bypass_page_cache(int file);
// As read_at and write_at, for what is aligned. A read may reach past the end of the file.
Result<size_t> read_aligned(int file, std::span<char> buffer, uint64_t offset);
Status write_aligned(int file, std::string_view bytes, uint64_t offset);

// These take any bytes, and a descriptor that nothing else uses.
Result<std::string> read_bulk(int file, uint64_t offset, size_t length);
Status write_bulk(int file, std::string_view bytes);

}  // namespace space::storage
