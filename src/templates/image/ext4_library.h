// libext2fs, with this project's errors and ownership.
#pragma once

#include <fcntl.h>

extern "C" {
#include <ext2fs/ext2fs.h>
}

#include <memory>

#include "base/fd.h"

namespace space::templates {

inline Status check_ext2(errcode_t code) {
  if (code == 0) return {};
  return fail(Code::invalid, error_message(code));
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

}  // namespace space::templates
