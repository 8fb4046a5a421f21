#include "templates/image/ext4_journal.h"

#include <vector>

namespace space::templates {
namespace {

class JournalReader {
 public:
  JournalReader(uint32_t block_bytes, const ReadJournalBlock& read)
      : read_(read), block_(block_bytes, '\0') {}

  Result<std::map<uint64_t, JournalCopy>> read() {
    TRY(read_superblock());
    while (unread_ > 0) {
      TRY(read_(take_place(), block_));
      if (!block_.starts_with(kJournalMagic) || number(8) != sequence_) break;
      if (const uint64_t kind = number(4); kind == kDescriptor) {
        note_copies();
      } else if (kind == kRevocation) {
        note_revoked();
      } else if (kind == kCommit) {
        commit();
      } else {
        break;
      }
    }
    return std::move(committed_);
  }

 private:
  // Kinds of block.
  static constexpr uint32_t kDescriptor = 1;
  static constexpr uint32_t kCommit = 2;
  static constexpr uint32_t kSuperblock = 4;
  static constexpr uint32_t kRevocation = 5;
  // Features.
  static constexpr uint32_t kRevokes = 1;
  static constexpr uint32_t kWideNumbers = 2;
  static constexpr uint32_t kChecksums2 = 8;
  static constexpr uint32_t kChecksums3 = 16;
  // A tag's flags.
  static constexpr uint32_t kEscaped = 1;
  static constexpr uint32_t kSameUuid = 2;
  static constexpr uint32_t kLastTag = 8;

  static constexpr size_t kLeastBlockBytes = 1024;
  static constexpr size_t kHeaderBytes = 12;
  static constexpr size_t kUuidBytes = 16;

  uint64_t number(size_t at, size_t bytes = 4) const {
    uint64_t value = 0;
    for (const char byte : std::string_view(block_).substr(at, bytes))
      value = value << 8U | static_cast<uint8_t>(byte);
    return value;
  }

  bool has(uint32_t features) const { return (features_ & features) != 0; }
  size_t bytes_before_checksum() const { return block_.size() - (has(kChecksums2 | kChecksums3) ? 4 : 0); }

  Status read_superblock() {
    TRY(read_(0, block_));
    if (block_.size() < kLeastBlockBytes || !block_.starts_with(kJournalMagic) || number(4) != kSuperblock ||
        number(12) != block_.size())
      return fail(Code::corrupt, "its journal does not begin as it should");
    end_ = number(16);
    first_ = number(20);
    sequence_ = number(24);
    next_ = number(28);
    features_ = number(40);
    if (next_ == 0) return {};
    if (has(~(kRevokes | kWideNumbers | kChecksums2 | kChecksums3)))
      return fail(Code::corrupt, "its journal has a feature that only a guest can read, such as fast_commit");
    if (first_ == 0 || next_ < first_ || next_ >= end_)
      return fail(Code::corrupt, "its journal starts outside of itself");
    unread_ = end_ - first_;
    return {};
  }

  // The journal is a ring.
  uint32_t take_place() {
    --unread_;
    return std::exchange(next_, next_ + 1 == end_ ? first_ : next_ + 1);
  }

  // Each tag says where one of the blocks that follow belongs.
  void note_copies() {
    const size_t tag_bytes =
        has(kChecksums3) ? 16 : 8 + (has(kChecksums2) ? 2 : 0) + (has(kWideNumbers) ? 4 : 0);
    for (size_t at = kHeaderBytes; at + tag_bytes <= bytes_before_checksum() && unread_ > 0;) {
      const uint64_t home = number(at) | (has(kWideNumbers) ? number(at + 8) << 32U : 0);
      const uint64_t flags = number(at + 6, 2);
      copies_[home] = {.place = take_place(), .is_escaped = (flags & kEscaped) != 0};
      if ((flags & kLastTag) != 0) return;
      at += tag_bytes + ((flags & kSameUuid) != 0 ? 0 : kUuidBytes);
    }
  }

  // These were freed, and may hold a file's data by now.
  void note_revoked() {
    const size_t width = has(kWideNumbers) ? 8 : 4;
    const size_t end = std::min(number(kHeaderBytes), bytes_before_checksum());
    for (size_t at = kHeaderBytes + 4; at + width <= end; at += width) revoked_.push_back(number(at, width));
  }

  void commit() {
    for (const auto& [home, copy] : std::exchange(copies_, {})) committed_[home] = copy;
    for (const uint64_t home : std::exchange(revoked_, {})) committed_.erase(home);
    ++sequence_;
  }

  const ReadJournalBlock& read_;
  std::string block_;
  uint32_t features_ = 0;
  uint32_t first_ = 0;
  uint32_t end_ = 0;
  uint32_t next_ = 0;
  uint32_t unread_ = 0;
  uint32_t sequence_ = 0;
  std::map<uint64_t, JournalCopy> committed_;
  // Of the transaction that is being read.
  std::map<uint64_t, JournalCopy> copies_;
  std::vector<uint64_t> revoked_;
};

}  // namespace

Result<std::map<uint64_t, JournalCopy>> read_ext4_journal(uint32_t block_bytes,
                                                          const ReadJournalBlock& read) {
  return JournalReader(block_bytes, read).read();
}

}  // namespace space::templates
