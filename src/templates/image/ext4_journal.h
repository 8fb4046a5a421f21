// Reads the journal of an ext4 disk that was not unmounted. libext2fs cannot, and e2fsck needs a copy to
// write to and a wider jail. The format is in Linux's Documentation/filesystems/ext4/journal.rst.
#pragma once

#include <functional>
#include <map>
#include <span>

#include "base/result.h"

namespace space::templates {

// The newest committed copy of one of the disk's blocks.
struct JournalCopy {
  uint32_t place = 0;       // Among the journal's blocks.
  bool is_escaped = false;  // It should begin with kJournalMagic, where the journal has zeros.

  bool operator==(const JournalCopy&) const = default;
};
inline constexpr std::string_view kJournalMagic = "\xc0\x3b\x39\x98";

using ReadJournalBlock = std::function<Status(uint32_t place, std::span<char> block)>;

// What a mount would replay, by the number of the block that it replaces. Reads no block twice.
// A commit block is written only once its transaction is on the disk, so checksums are not needed.
Result<std::map<uint64_t, JournalCopy>> read_ext4_journal(uint32_t block_bytes, const ReadJournalBlock& read);

}  // namespace space::templates
