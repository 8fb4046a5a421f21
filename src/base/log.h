// The server's log, on stderr. For the host only. One call is always one line.
#pragma once

#include "base/result.h"

namespace space::log {

enum class Level : uint8_t { info, warning, error };

void write(Level level, std::string_view message);

template <typename... Parts>
void info(const Parts&... message) {
  write(Level::info, concat(message...));
}

template <typename... Parts>
void warning(const Parts&... message) {
  write(Level::warning, concat(message...));
}

template <typename... Parts>
void error(const Parts&... message) {
  write(Level::error, concat(message...));
}

// For clean-up and background work, whose failure has no caller to go to.
template <typename T, typename... Parts>
void if_failed(const Result<T>& result, const Parts&... doing) {
  if (!result) warning(doing..., ": ", result.error().message);
}

}  // namespace space::log
