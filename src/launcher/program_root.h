// The read-only root that all the jails of one program start from. It pins the files that it was made of, so
// a package upgrade does not change the VMM under a running server.
#pragma once

#include <string>
#include <vector>

#include "base/files.h"
#include "launcher/jail.h"

namespace space::launcher {

struct ProgramRoot {
  fs::path folder;
  fs::path program;  // Inside it.
};

// The files that ldd's output names.
std::vector<fs::path> parse_libraries(std::string_view listing);

// Mounts it at `folder`: the program, its libraries, firmware and devices, and empty places for the rest.
Result<ProgramRoot> make_program_root(Program kind, const fs::path& program, const fs::path& folder);

// Gives this mount namespace a read-only copy of the program, and returns its path inside the root. Jails
// that share no code page cannot watch each other through the processor's cache of it.
Result<fs::path> mount_own_copy(const ProgramRoot& root);

}  // namespace space::launcher
