// Checkpoints that a tenant knows by label alone, as it knows templates. A label is "name:tag".
#pragma once

#include "control/control.h"

namespace space::control {

// Gives the label, which no other snapshot of the tenant then has. Without a name it makes one up.
Result<std::string> take_named_snapshot(Control& control, const Principal& principal,
                                        const std::string& sandbox_id, const std::optional<std::string>& name,
                                        bool with_memory);

// Newest first. A reference is a snapshot's id, a label, or a name, which stands for all of its tags.
Result<std::vector<node::SnapshotRecord>> named_snapshots(Control& control, const Principal& principal,
                                                          const std::optional<std::string>& reference);
// The id of the one to start from. Here a name alone has the default tag.
Result<std::optional<std::string>> find_named_snapshot(Control& control, const Principal& principal,
                                                       const std::string& reference);
// Whether there were any.
Result<bool> delete_named_snapshots(Control& control, const Principal& principal,
                                    const std::string& reference);

}  // namespace space::control
