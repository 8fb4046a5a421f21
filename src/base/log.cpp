#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>

#include "base/json.h"

namespace space::log {
namespace {

constexpr auto kUtc = spdlog::pattern_time_type::utc;

bool writes_json = false;
thread_local std::string current_request;

spdlog::logger& logger() {
  // Never destroyed: threads may log while the process exits.
  static spdlog::logger* const kLogger = [] {
    auto* made = new spdlog::logger("space", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made->set_pattern("%Y-%m-%dT%T.%eZ %l %v", kUtc);
    return made;
  }();
  return *kLogger;
}

}  // namespace

void use_json() {
  writes_json = true;
  logger().set_pattern(R"({"time":"%Y-%m-%dT%T.%eZ","level":"%l",%v)", kUtc);
}

void write(Level level, std::string_view message, Fields fields) {
  if (!current_request.empty()) fields["request_id"] = current_request;
  std::string line;
  if (writes_json) {
    fields["message"] = message;
    line = encode_json(fields).substr(1);  // The pattern opens the object.
  } else {
    line = printable(message);
    for (const auto& [name, value] : fields) line += concat(' ', name, '=', printable(value));
  }
  constexpr std::array kLevels = {spdlog::level::info, spdlog::level::warn, spdlog::level::err};
  logger().log(kLevels.at(static_cast<size_t>(level)), spdlog::string_view_t(line));
}

RequestScope::RequestScope(std::string request_id)
    : outer_(std::exchange(current_request, std::move(request_id))) {}

RequestScope::~RequestScope() {
  current_request = std::move(outer_);
}

std::string request_id() {
  return current_request;
}

}  // namespace space::log
