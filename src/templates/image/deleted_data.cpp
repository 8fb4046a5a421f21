#include "templates/image/deleted_data.h"

#include "base/files.h"
#include "base/undo.h"
#include "templates/image/ext4_library.h"
#include "templates/image/ext4_writer.h"

namespace space::templates {
namespace {

// The library's memory follows these numbers, so they are checked before it reads on.
Status check_superblock(int disk) {
  const Ext2System system = TRY(open_ext2(disk, EXT2_FLAG_SUPER_ONLY));
  if (system->blocksize != kExt4BlockBytes || system->super->s_blocks_per_group != 8 * kExt4BlockBytes ||
      ext2fs_blocks_count(system->super) > TRY(file_size(disk)) / kExt4BlockBytes) {
    return fail(Code::invalid, "its file system is not the one that it was given");
  }
  // Until then, the bitmaps do not say what is free.
  if (ext2fs_has_feature_journal_needs_recovery(system->super) != 0)
    return fail(Code::invalid, "its journal needs recovery");
  return {};
}

class Eraser {
 public:
  Eraser(int disk, ext2_filsys system) : disk_(disk), system_(system) {}

  Status erase_free_blocks() const {
    const blk64_t last = ext2fs_blocks_count(system_->super) - 1;
    for (blk64_t from = 0, to = 0;
         to <= last && ext2fs_find_first_zero_block_bitmap2(system_->block_map, to, last, &from) == 0;) {
      if (ext2fs_find_first_set_block_bitmap2(system_->block_map, from, last, &to) != 0) to = last + 1;
      TRY(punch(from, to - from));
    }
    return {};
  }

  Status erase_in_inodes() const {
    ext2_inode_scan scan = nullptr;
    TRY(check_ext2(ext2fs_open_inode_scan(system_, 0, &scan)));
    const Undo close_scan([&] { ext2fs_close_inode_scan(scan); });
    const int size = EXT2_INODE_SIZE(system_->super);
    std::vector<ext2_inode> blank(size / sizeof(ext2_inode));
    while (true) {
      ext2_ino_t number = 0;
      ext2_inode inode{};
      TRY(check_ext2(ext2fs_get_next_inode(scan, &number, &inode)));
      if (number == 0) return check_ext2(io_channel_flush(system_->io));
      if (ext2fs_test_inode_bitmap2(system_->inode_map, number) != 0) {
        TRY(erase_in_file(number, inode));
      } else if (inode.i_mode != 0) {
        // An inode holds a short link's target, and extended attributes.
        TRY(check_ext2(ext2fs_write_inode_full(system_, number, blank.data(), size)));
      }
    }
  }

 private:
  Status punch(blk64_t first, blk64_t count) const {
    if (count == 0) return {};
    return check(
        ::fallocate(disk_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                    static_cast<off_t>(first * kExt4BlockBytes), static_cast<off_t>(count * kExt4BlockBytes)),
        "punch a hole");
  }

  Status erase_in_file(ext2_ino_t number, ext2_inode& inode) const {
    if ((inode.i_flags & EXT4_EXTENTS_FL) == 0) return {};
    const bool is_journal = number == system_->super->s_journal_inum;
    ext2_extent_handle_t extents = nullptr;
    TRY(check_ext2(ext2fs_extent_open2(system_, number, &inode, &extents)));
    const Undo close_extents([&] { ext2fs_extent_free(extents); });
    ext2fs_extent extent{};
    errcode_t code = ext2fs_extent_get(extents, EXT2_EXTENT_ROOT, &extent);
    for (; code == 0; code = ext2fs_extent_get(extents, EXT2_EXTENT_NEXT, &extent)) {
      const bool is_unwritten = (extent.e_flags & EXT2_EXTENT_FLAGS_UNINIT) != 0;
      const bool is_data = (extent.e_flags & EXT2_EXTENT_FLAGS_LEAF) != 0 && extent.e_len > 0;
      if (!is_data || !(is_journal || is_unwritten || inode.i_links_count == 0)) continue;
      // The journal begins with its own superblock.
      const blk64_t kept = is_journal && extent.e_lblk == 0 ? 1 : 0;
      TRY(punch(extent.e_pblk + kept, extent.e_len - kept));
    }
    return check_ext2(code == EXT2_ET_EXTENT_NO_NEXT ? 0 : code);
  }

  int disk_;
  ext2_filsys system_;
};

}  // namespace

Status erase_deleted_data(int disk) {
  TRY(check_superblock(disk));
  const Ext2System system = TRY(open_ext2(disk, EXT2_FLAG_RW));
  system->default_bitmap_type = EXT2FS_BMAP64_BITARRAY;
  TRY(check_ext2(ext2fs_read_bitmaps(system.get())));
  const Eraser eraser(disk, system.get());
  TRY(eraser.erase_free_blocks());
  return eraser.erase_in_inodes();
}

}  // namespace space::templates
