#pragma once

#include <csignal>
#include <cstdlib>
#include <string_view>

namespace space {

// Kills the server here if SPACEPORT_CRASH_AT names this step. It lets tests show that recovery works from
// between any two steps of a transition.
inline void crash_point(std::string_view step) {
  static const char* const chosen = std::getenv("SPACEPORT_CRASH_AT");
  if (chosen != nullptr && step == chosen) (void)std::raise(SIGKILL);
}

}  // namespace space
