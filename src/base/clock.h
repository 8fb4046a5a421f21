// Two clocks: wall time for what is stored and shown, and steady time for every wait.
#pragma once

#include <atomic>
#include <chrono>
#include <string>
#include <string_view>

#include "base/result.h"

namespace space {

using namespace std::chrono_literals;

using Duration = std::chrono::milliseconds;
using Timestamp = std::chrono::sys_time<Duration>;  // Wall time: what is stored and shown.
using Steady = std::chrono::steady_clock;
using Deadline = Steady::time_point;

inline constexpr Deadline kNever = Deadline::max();

// Only tests change it: they move the wall clock on, where they would otherwise wait.
inline constinit std::atomic<Duration> wall_clock_lead{};

inline Timestamp now() {
  return std::chrono::floor<Duration>(std::chrono::system_clock::now()) + wall_clock_lead.load();
}

inline Deadline after(Duration wait) {
  return Steady::now() + wait;
}

std::string to_rfc3339(Timestamp time);
Result<Timestamp> parse_rfc3339(std::string_view text);

// A positive number and a unit, such as "1.5s", "10m", "6h" or "2d". Rounds up to a millisecond.
Result<Duration> parse_duration(std::string_view text);
// In seconds, as parse_duration reads it: "21600s", "0.25s".
std::string format_duration(Duration duration);

}  // namespace space
