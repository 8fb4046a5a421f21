// Looking into a snapshot without disturbing the present.
//
// The host never reads a guest's file system, so a throwaway VM does. It boots from the snapshot's disk
// rather than restoring its memory, since the restored programs would go on writing. It has no network.
#pragma once

#include "sandboxes/state/sandbox.h"

namespace space::sandboxes {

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

class Past {
 public:
  Past(const tenants::Admission& admission, machines::Capacity& capacity, machines::Machines& machines,
       snapshots::Snapshots& snapshots, const templates::TemplateCatalog& catalog)
      : admission_(admission),
        capacity_(capacity),
        machines_(machines),
        snapshots_(snapshots),
        catalog_(catalog) {}

  // The VM ends when the result is dropped.
  Result<machines::MachinePtr> open_viewer(const snapshots::SnapshotRef& snapshot);
  // How the files below `root` have changed from a snapshot to now. It neither wakes the sandbox nor uses it.
  Result<Differences> compare(const snapshots::SnapshotRef& then, Sandbox& sandbox, const std::string& root);

 private:
  const tenants::Admission& admission_;
  machines::Capacity& capacity_;
  machines::Machines& machines_;
  snapshots::Snapshots& snapshots_;
  const templates::TemplateCatalog& catalog_;
};

}  // namespace space::sandboxes
