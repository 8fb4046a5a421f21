#include "runtime/qemu/migration_stream.h"

#include <cstring>

#include "base/limits.h"
#include "runtime/memory_image.h"
#include "runtime/qemu/migration_format.h"

namespace space::runtime::qemu {
namespace {

class MigrationReader {
 public:
  MigrationReader(Stream& stream, uint64_t memory_bytes, Deadline deadline, const PageSink& sink)
      : stream_(stream), memory_bytes_(memory_bytes), deadline_(deadline), sink_(sink) {}

  Status read() {
    if (TRY(take(kStreamHead.size())) != kStreamHead) return unknown("head");
    while (true) {
      const auto section = static_cast<Section>(TRY(number(1)));
      if (section == Section::command) {
        TRY(number(2));
        TRY(take(TRY(number(2))));
        continue;
      }
      TRY(number(4));  // Its id: memory is the only state that comes in parts.
      if (section == Section::footer) continue;
      if (section == Section::first) {
        if (TRY(name()) != kMemoryState) return unknown("kind of state");
        TRY(number(8));  // Its instance and version.
      } else if (section != Section::middle && section != Section::last) {
        return unknown("section");
      }
      TRY(read_pages());
      if (section == Section::last) return has_memory_ ? skip_devices() : unknown("layout");
    }
  }

 private:
  static Status unknown(std::string_view what) {
    return fail(Code::internal, "QEMU's migration has an unknown ", what);
  }

  Result<size_t> receive(size_t at) {
    if (Steady::now() > deadline_) return fail(Code::timed_out, "QEMU's migration took too long");
    return stream_.read(std::span(buffer_).subspan(at), deadline_);
  }

  // Valid until the next call.
  Result<std::string_view> take(size_t count) {
    while (unread_.size() < count) {
      const size_t kept = unread_.size();
      if (kept > 0) std::memmove(buffer_.data(), unread_.data(), kept);
      const size_t got = TRY(receive(kept));
      if (got == 0) return fail(Code::unavailable, "QEMU's migration ended early");
      unread_ = {buffer_.data(), kept + got};
    }
    const std::string_view taken = unread_.substr(0, count);
    unread_.remove_prefix(count);
    return taken;
  }

  Result<uint64_t> number(size_t bytes) {
    uint64_t value = 0;
    for (const char byte : TRY(take(bytes))) value = value << 8 | static_cast<uint8_t>(byte);
    return value;
  }

  Result<std::string_view> name() { return take(TRY(number(1))); }

  Status read_block_list(uint64_t total) {
    while (total > 0) {
      const bool is_memory = TRY(name()) == kMemoryBlock;
      const uint64_t size = TRY(number(8));
      if (size == 0 || size > total || (is_memory && size != memory_bytes_)) return unknown("layout");
      has_memory_ = has_memory_ || is_memory;
      total -= size;
    }
    return {};
  }

  Status read_pages() {
    while (true) {
      const uint64_t word = TRY(number(8));
      const uint64_t offset = word / kPageBytes * kPageBytes;
      const uint64_t kind = word % kPageBytes & ~kSameBlock;
      if (kind == kEndOfSection) return {};
      if (kind == kBlockList) {
        TRY(read_block_list(offset));
        continue;
      }
      if (kind != kWholePage && kind != kFilledPage) return unknown("kind of page");
      if ((word & kSameBlock) == 0) in_memory_ = TRY(name()) == kMemoryBlock;
      if (kind == kFilledPage && TRY(number(1)) != 0) return unknown("filling");
      const std::string_view page = TRY(take(kind == kWholePage ? kPageBytes : 0));
      if (!in_memory_) continue;  // Firmware, which a restore loads anew.
      if (offset >= memory_bytes_) return unknown("page");
      TRY(sink_(offset, page));
    }
  }

  Status skip_devices() {
    while (TRY(receive(0)) > 0) {
    }
    return {};
  }

  Stream& stream_;
  uint64_t memory_bytes_;
  Deadline deadline_;
  const PageSink& sink_;
  std::string buffer_ = std::string(256 * kKiB, '\0');
  std::string_view unread_;
  bool has_memory_ = false;
  bool in_memory_ = false;
};

}  // namespace

Status read_migration(Stream& stream, uint64_t memory_bytes, Deadline deadline, const PageSink& sink) {
  return MigrationReader(stream, memory_bytes, deadline, sink).read();
}

}  // namespace space::runtime::qemu
