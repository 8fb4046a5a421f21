#pragma once

#include <tuple>

#include "base/files.h"

namespace space::guest {

// For a failure that has no caller to go to. The host keeps the console as the sandbox's log.
inline void report(const Status& status) {
  if (!status) std::ignore = write_all(STDERR_FILENO, concat("space-guest: ", status.error().message, '\n'));
}

}  // namespace space::guest
