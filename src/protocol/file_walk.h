// A listing of a whole tree, compact enough to compare two disks.
#pragma once

#include "protocol/messages.h"

namespace space::protocol {

// Everything below a folder on the same file system, less the files that the agent itself maintains. It is
// read with root's rights. The reply is followed by data frames of whole entries, then an end frame.
//
// An entry is a FileType byte, an 8-byte stamp that changes when the file does, the path and a NUL. Entries
// come depth first, with the names of each folder in byte order.
struct WalkFiles {
  SPACE_VERB("walk_files", Nothing);

  std::string root;
  // Under gVisor, a folder below the root that looks as the template has it is not entered. One entry stands
  // for all that it holds, with the type kUnlistedType and the folder's path with a final '/'. Two guests of
  // one template, of which one has just booted, hold the same there if that entry is the same.
  bool skips_templates_folders = false;
};
BOOST_DESCRIBE_STRUCT(WalkFiles, (), (root, skips_templates_folders))

inline constexpr size_t kWalkHeaderBytes = 9;
inline constexpr char kUnlistedType = '?';

}  // namespace space::protocol
