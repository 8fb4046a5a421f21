#pragma once

#include "base/result.h"

namespace space::cli {

// All of stdin or, at a terminal, one line that is not shown. Never an argument, which other users and the
// shell's history can see.
Result<std::string> read_secret_input(std::string_view what);

}  // namespace space::cli
