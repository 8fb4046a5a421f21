// The server's log, on stderr. For the host only. One call is always one line.
#pragma once

#include <map>

#include "base/result.h"

namespace space::log {

enum class Level : uint8_t { info, warning, error };

using Fields = std::map<std::string, std::string>;
void write(Level level, std::string_view message, Fields fields = {});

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

// One JSON object a line, in place of text. Call before any thread starts.
void use_json();

// While it lives, each line that this thread writes names the request.
class RequestScope {
 public:
  explicit RequestScope(std::string request_id);
  RequestScope(const RequestScope&) = delete;
  RequestScope& operator=(const RequestScope&) = delete;
  ~RequestScope();

 private:
  std::string outer_;
};

// Empty outside a scope.
std::string request_id();

}  // namespace space::log
