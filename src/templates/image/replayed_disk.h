// Shows libext2fs a disk as it would be once its journal was replayed, and writes nothing.
#pragma once

#include "templates/image/ext4_journal.h"
#include "templates/image/ext4_library.h"

namespace space::templates {

// For a disk that a guest made, where the library's failure is not the caller's fault.
inline Status check_guests_disk(errcode_t code) {
  if (code == 0) return {};
  return fail(Code::corrupt, "the disk cannot be read: ", error_message(code));
}

class ReplayedDisk {
 public:
  // The descriptor must outlive it.
  static Result<std::unique_ptr<ReplayedDisk>> open(int descriptor);

  ext2_filsys system() const { return system_.get(); }
  // Has the disk begin to read a folder's first block. Folders lie far apart, and one at a time is slow.
  void expect_folder(ext2_ino_t inode) const;

 private:
  explicit ReplayedDisk(int descriptor) : descriptor_(descriptor) {}

  Status open_system();
  Status follow_journal();
  Result<uint64_t> offset_in_journal(uint32_t place) const;
  Status read_whole(std::span<char> buffer, uint64_t offset) const;
  Status read_replayed(std::span<char> buffer, uint64_t offset) const;

  struct Replacement {
    uint64_t offset = 0;
    bool is_escaped = false;
  };

  int descriptor_;
  uint32_t block_bytes_ = EXT2_MAX_BLOCK_SIZE;
  std::map<uint64_t, Replacement> replacements_;  // By block.
  struct_io_channel channel_{};
  Ext2System system_{nullptr, ext2fs_free};
};

}  // namespace space::templates
