// The three places from which a build's copy step takes its files. The host only passes their bytes on.
#pragma once

#include "node/machine.h"
#include "protocol/build_steps.h"

namespace space::node {

// A tar archive, plain or compressed.
Status copy_from_upload(const fs::path& archive, Machine& to, const protocol::CopyIn& request);
Status copy_from_bytes(std::string_view archive, Machine& to, const protocol::CopyIn& request);
// The request's sources are paths in `from`.
Status copy_between(Machine& from, Machine& to, protocol::CopyIn request);

}  // namespace space::node
