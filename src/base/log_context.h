// What a line of the log carries besides its message.
#pragma once

#include <map>

#include "base/log.h"

namespace space::log {

// One JSON object a line, in place of text. Call before any thread starts.
void use_json();

using Fields = std::map<std::string, std::string>;
void write(Level level, std::string_view message, Fields fields);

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
