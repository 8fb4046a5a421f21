// Looking into a snapshot without disturbing the present.
//
// The host never reads a guest's file system, so a throwaway VM does. It boots from the snapshot's disk
// rather than restoring its memory, since the restored programs would go on writing. It has no network.
#pragma once

#include "node/sandbox.h"

namespace space::node {

// The VM ends when the result is dropped.
Result<MachinePtr> open_viewer(const Services& services, const SnapshotRef& snapshot);

struct Difference {
  enum class Change : uint8_t { added, changed, removed };
  BOOST_DESCRIBE_NESTED_ENUM(Change, added, changed, removed)

  std::string path;
  Change change = Change::changed;
  protocol::FileType file_type = protocol::FileType::other;
};
BOOST_DESCRIBE_STRUCT(Difference, (), (path, change, file_type))

struct Differences {
  std::vector<Difference> changes;
  bool truncated = false;
};
BOOST_DESCRIBE_STRUCT(Differences, (), (changes, truncated))

// How the files below `root` have changed from a snapshot to now. It neither wakes the sandbox nor uses it.
Result<Differences> compare(const Services& services, const SnapshotRef& then, Sandbox& sandbox,
                            const std::string& root);

}  // namespace space::node
