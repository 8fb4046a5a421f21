#include "storage/bulk_io.h"

#include <sys/mman.h>

#include <cstring>

#include "base/limits.h"

namespace space::storage {
namespace {

constexpr uint64_t align_down(uint64_t number) {
  return number / kDirectAlignment * kDirectAlignment;
}

constexpr uint64_t align_up(uint64_t number) {
  return align_down(number + kDirectAlignment - 1);
}

char* first_aligned(char* address) {
  return address + (-reinterpret_cast<uintptr_t>(address) % kDirectAlignment);
}

void use_page_cache(int file) {
  ::fcntl(file, F_SETFL, 0);
}

// Some file systems take the flag, and then want another alignment.
ssize_t direct_or_cached(int file, const auto& transfer) {
  const ssize_t moved = TEMP_FAILURE_RETRY(transfer());
  if (moved >= 0 || errno != EINVAL) return moved;
  use_page_cache(file);
  return TEMP_FAILURE_RETRY(transfer());
}

}  // namespace

std::string large_string(size_t capacity) {
  std::string text;
  text.reserve(capacity);
  if (capacity >= 4 * kMiB)
    ::madvise(first_aligned(text.data()), align_down(capacity - kDirectAlignment), MADV_HUGEPAGE);
  return text;
}

void bypass_page_cache(int file) {
  ::fcntl(file, F_SETFL, O_DIRECT);
}

Result<size_t> read_aligned(int file, std::span<char> buffer, uint64_t offset) {
  size_t done = 0;
  while (done < buffer.size()) {
    const ssize_t got = direct_or_cached(file, [&] {
      return ::pread(file, &buffer[done], buffer.size() - done, static_cast<off_t>(offset + done));
    });
    TRY(check(got, "read"));
    if (got == 0) break;
    done += got;
  }
  return done;
}

Status write_aligned(int file, std::string_view bytes, uint64_t offset) {
  while (!bytes.empty()) {
    const ssize_t written = direct_or_cached(
        file, [&] { return ::pwrite(file, bytes.data(), bytes.size(), static_cast<off_t>(offset)); });
    TRY(check(written, "write"));
    bytes.remove_prefix(written);
    offset += written;
  }
  return {};
}

Result<std::string> read_bulk(int file, uint64_t offset, size_t length) {
  if (length >= kLeastDirectBytes) bypass_page_cache(file);
  const size_t skipped = offset - align_down(offset);
  const size_t whole = align_up(skipped + length);
  std::string bytes = large_string(whole + kDirectAlignment);
  Result<size_t> got;
  bytes.resize_and_overwrite(whole + kDirectAlignment, [&](char* room, size_t /*size*/) {
    got = read_aligned(file, {first_aligned(room), whole}, offset - skipped);
    const size_t kept = std::min(length, std::max(got.value_or(0), skipped) - skipped);
    std::memmove(room, first_aligned(room) + skipped, kept);
    return kept;
  });
  TRY(got);
  return bytes;
}

Status write_bulk(int file, std::string_view bytes) {
  const size_t direct = bytes.size() >= kLeastDirectBytes ? align_down(bytes.size()) : 0;
  if (direct > 0) {
    const BulkBuffer buffer;
    bypass_page_cache(file);
    for (size_t at = 0; at < direct; at += BulkBuffer::kBytes) {
      const size_t size = bytes.copy(buffer.bytes().data(), std::min(BulkBuffer::kBytes, direct - at), at);
      TRY(write_aligned(file, {buffer.bytes().data(), size}, at));
    }
    use_page_cache(file);
  }
  return write_at(file, bytes.substr(direct), direct);
}

}  // namespace space::storage
