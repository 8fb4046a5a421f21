// What a template's build asks of a guest, which may have no shell and no tools. All act with root's rights.
#pragma once

#include "protocol/messages.h"

namespace space::protocol {

// Docker's COPY. After the reply the host sends a tar archive as for WriteArchive, and gets a second reply.
struct CopyIn {
  SPACE_VERB("copy_in", Nothing);

  std::vector<std::string> sources;  // Paths or wildcards in the archive, each of which must match.
  std::string destination;           // A folder if it ends in '/' or is one.
  std::string user;                  // Whose home a relative destination starts at.
  std::string owner;                 // By default root, or with `keep_owners` the archive's.
  bool keep_owners = false;
  std::optional<uint32_t> mode;
};
BOOST_DESCRIBE_STRUCT(CopyIn, (), (sources, destination, user, owner, keep_owners, mode))

// The reply is followed by a tar archive as for ReadArchive. What the wildcards match is at
// "<number>/<name>", with a last symlink followed.
struct CopyOut {
  SPACE_VERB("copy_out", Nothing);

  std::vector<std::string> sources;
};
BOOST_DESCRIBE_STRUCT(CopyOut, (), (sources))

// Thaws the disk, and mounts the step's caches.
struct BeginStep {
  SPACE_VERB("begin_step", Nothing);

  std::map<std::string, std::string>
      caches;  // By where it is mounted, a folder that is made if it is missing.
};
BOOST_DESCRIBE_STRUCT(BeginStep, (), (caches))

// Kills every process but the agent, unmounts the caches, writes /run to the disk, and freezes that. A copy
// of it then needs no recovery, and can be read without a kernel.
struct EndStep {
  SPACE_VERB("end_step", Nothing);
};
BOOST_DESCRIBE_STRUCT(EndStep, (), ())

}  // namespace space::protocol
