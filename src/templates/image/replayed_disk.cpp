#include "templates/image/replayed_disk.h"

#include "base/files.h"

namespace space::templates {

Result<std::unique_ptr<ReplayedDisk>> ReplayedDisk::open(int descriptor) {
  initialize_ext2_error_table();
  std::unique_ptr<ReplayedDisk> disk(new ReplayedDisk(descriptor));
  TRY(disk->open_system());
  if (ext2fs_has_feature_journal_needs_recovery(disk->system()->super) == 0) return disk;
  TRY(context(disk->follow_journal(), "read the disk"));
  // The journal may have a newer superblock too.
  TRY(disk->open_system());
  return disk;
}

void ReplayedDisk::expect_folder(ext2_ino_t inode) const {
  blk64_t block = 0;
  if (ext2fs_bmap2(system(), inode, nullptr, nullptr, 0, 0, nullptr, &block) != 0) return;
  ::posix_fadvise(descriptor_, static_cast<off_t>(block * system_->blocksize), system_->blocksize,
                  POSIX_FADV_WILLNEED);
}

Status ReplayedDisk::open_system() {
  // The library passes nothing but a name to `open`.
  thread_local io_channel opening = nullptr;
  static constexpr auto kRead = [](io_channel channel, auto block, int count, void* data) -> errcode_t {
    // A negative count is of bytes.
    const size_t bytes = count < 0 ? -int64_t{count} : int64_t{count} * channel->block_size;
    const Status got = static_cast<const ReplayedDisk*>(channel->private_data)
                           ->read_replayed({static_cast<char*>(data), bytes}, block * channel->block_size);
    return got ? 0 : EXT2_ET_SHORT_READ;
  };
  static struct_io_manager manager{
      .magic = EXT2_ET_MAGIC_IO_MANAGER,
      .name = "replayed",
      .open = [](const char*, int, io_channel* channel) -> errcode_t {
        *channel = opening;
        return 0;
      },
      .close = [](io_channel) -> errcode_t { return 0; },
      .set_blksize = [](io_channel channel, int bytes) -> errcode_t {
        channel->block_size = bytes;
        return 0;
      },
      .read_blk = kRead,
      .write_blk = [](io_channel, unsigned long, int, const void*) -> errcode_t { return EXT2_ET_RO_FILSYS; },
      .flush = [](io_channel) -> errcode_t { return 0; },
      .read_blk64 = kRead};

  system_.reset();
  channel_ = {.magic = EXT2_ET_MAGIC_IO_CHANNEL, .manager = &manager, .refcount = 1, .private_data = this};
  opening = &channel_;
  ext2_filsys system = nullptr;
  TRY(check_guests_disk(ext2fs_open("disk", EXT2_FLAG_64BITS, 0, 0, &manager, &system)));
  system_.reset(system);
  return {};
}

Status ReplayedDisk::follow_journal() {
  const auto read = [&](uint32_t place, std::span<char> block) -> Status {
    return read_whole(block, TRY(offset_in_journal(place)));
  };
  std::map<uint64_t, Replacement> found;
  for (const auto& [home, copy] : TRY(read_ext4_journal(system_->blocksize, read)))
    found[home] = {.offset = TRY(offset_in_journal(copy.place)), .is_escaped = copy.is_escaped};
  block_bytes_ = system_->blocksize;
  replacements_ = std::move(found);
  return {};
}

Result<uint64_t> ReplayedDisk::offset_in_journal(uint32_t place) const {
  blk64_t block = 0;
  TRY(check_guests_disk(
      ext2fs_bmap2(system(), system_->super->s_journal_inum, nullptr, nullptr, 0, place, nullptr, &block)));
  if (block == 0) return fail(Code::corrupt, "its journal has a hole");
  return block * system_->blocksize;
}

Status ReplayedDisk::read_whole(std::span<char> buffer, uint64_t offset) const {
  if (TRY(read_at(descriptor_, buffer, offset)) == buffer.size()) return {};
  return fail(Code::corrupt, "it ends early");
}

Status ReplayedDisk::read_replayed(std::span<char> buffer, uint64_t offset) const {
  while (!buffer.empty()) {
    const uint64_t skipped = offset % block_bytes_;
    const std::span piece = buffer.first(std::min<uint64_t>(buffer.size(), block_bytes_ - skipped));
    const auto newer = replacements_.find(offset / block_bytes_);
    const bool is_replaced = newer != replacements_.end();
    TRY(read_whole(piece, is_replaced ? newer->second.offset + skipped : offset));
    if (is_replaced && newer->second.is_escaped && skipped == 0)
      kJournalMagic.copy(piece.data(), piece.size());
    buffer = buffer.subspan(piece.size());
    offset += piece.size();
  }
  return {};
}

}  // namespace space::templates
