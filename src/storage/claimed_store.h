// A store that others can reach too, kept to one server: a second one's collector would delete what the first
// has written.
#pragma once

#include "base/files.h"
#include "storage/object_store.h"

namespace space::storage {

// The object that holds the present claim.
inline constexpr std::string_view kOwnerMark = "owner";

// Fails with failed_precondition if the store has a claim that `proof_file` does not. Each call makes a new
// claim, so of two copies of that file only the one that was used first stays valid. From then on the other
// server's store refuses to remove anything, or to finish a snapshot.
Result<std::unique_ptr<ObjectStore>> claim_for_one_server(std::unique_ptr<ObjectStore> objects,
                                                          const fs::path& proof_file);

}  // namespace space::storage
