// Checkpoints that a tenant knows by label alone, as it knows templates. A label is "name:tag".
#pragma once

#include "sandboxes/requests/sandboxes.h"

namespace space::sandboxes {

class NamedSnapshots {
 public:
  NamedSnapshots(Sandboxes& sandboxes, Operations& operations, snapshots::Index& index)
      : sandboxes_(sandboxes), operations_(operations), index_(index) {}

  // Gives the label, which no other snapshot of the tenant then has. Without a name it makes one up.
  Result<std::string> take(const tenants::Principal& principal, const std::string& sandbox_id,
                           const std::optional<std::string>& name, bool with_memory);

  // Newest first. A reference is a snapshot's id, a label, or a name, which stands for all of its tags.
  Result<std::vector<snapshots::SnapshotRecord>> list(const tenants::Principal& principal,
                                                      const std::optional<std::string>& reference);
  // The id of the one to start from. Here a name alone has the default tag.
  Result<std::optional<std::string>> find(const tenants::Principal& principal, const std::string& reference);
  // Whether there were any.
  Result<bool> remove(const tenants::Principal& principal, const std::string& reference);

 private:
  Status delete_by_id(const tenants::Principal& principal, const std::string& id);

  Sandboxes& sandboxes_;
  Operations& operations_;
  snapshots::Index& index_;
};

}  // namespace space::sandboxes
