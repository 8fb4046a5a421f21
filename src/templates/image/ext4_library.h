// libext2fs, with this project's errors and ownership.
#pragma once

#include <fcntl.h>

extern "C" {
#include <ext2fs/ext2fs.h>
}

#include <functional>
#include <memory>

#include "base/fd.h"

namespace space::templates {

inline Status check_ext2(errcode_t code) {
  if (code == 0) return {};
  return fail(Code::invalid, error_message(code));
}

// `finer` is the field of the inode's extra part, or 0.
inline timespec ext2_time(uint32_t seconds, uint32_t finer) {
  return {.tv_sec = static_cast<int32_t>(seconds) + (int64_t{finer & EXT4_EPOCH_MASK} << 32),
          .tv_nsec = finer >> EXT4_EPOCH_BITS};
}

using Ext2System = std::unique_ptr<struct_ext2_filsys, decltype(&ext2fs_free)>;

inline Result<Ext2System> open_ext2(int descriptor, int flags) {
  initialize_ext2_error_table();
  // The library closes the descriptor that it is given.
  const int copy = TRY(own(::fcntl(descriptor, F_DUPFD_CLOEXEC, 0), "copy a descriptor")).release();
  ext2_filsys system = nullptr;
  TRY(check_ext2(
      ext2fs_open(concat(copy).c_str(), flags | EXT2_FLAG_64BITS, 0, 0, unixfd_io_manager, &system)));
  return Ext2System(system, ext2fs_free);
}

using Ext2File = std::unique_ptr<ext2_file, decltype(&ext2fs_file_close)>;

inline Result<Ext2File> open_inode(ext2_filsys system, ext2_ino_t inode, int flags) {
  ext2_file_t file = nullptr;
  TRY(check_ext2(ext2fs_file_open(system, inode, flags, &file)));
  return Ext2File(file, ext2fs_file_close);
}

inline Result<std::string> read_ext2_link(ext2_filsys system, ext2_ino_t inode) {
  ext2_inode link{};
  TRY(check_ext2(ext2fs_read_inode(system, inode, &link)));
  if (ext2fs_is_fast_symlink(&link) != 0)
    return std::string(reinterpret_cast<const char*>(link.i_block), link.i_size);
  std::string target(std::min(link.i_size, system->blocksize), '\0');
  const Ext2File file = TRY(open_inode(system, inode, 0));
  TRY(check_ext2(ext2fs_file_read(file.get(), target.data(), target.size(), nullptr)));
  return target;
}

using VisitExt2Entry = std::function<void(const std::string& name, const ext2_dir_entry& entry)>;

inline Status for_each_ext2_entry(ext2_filsys system, ext2_ino_t folder, VisitExt2Entry visit) {
  const auto take = [](ext2_dir_entry* entry, int, int, char*, void* visitor) {
    (*static_cast<VisitExt2Entry*>(visitor))(std::string(entry->name, ext2fs_dirent_name_len(entry)), *entry);
    return 0;
  };
  return check_ext2(ext2fs_dir_iterate(system, folder, 0, nullptr, take, &visit));
}

}  // namespace space::templates
