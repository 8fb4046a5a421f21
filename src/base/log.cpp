#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>

namespace space::log {

void write(Level level, std::string_view message) {
  static spdlog::logger& logger = []() -> spdlog::logger& {
    // Never destroyed: threads may log while the process exits.
    auto* made = new spdlog::logger("space", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made->set_pattern("%Y-%m-%dT%T.%eZ %l %v", spdlog::pattern_time_type::utc);
    return *made;
  }();
  constexpr std::array kLevels = {spdlog::level::info, spdlog::level::warn, spdlog::level::err};
  logger.log(kLevels.at(static_cast<size_t>(level)), spdlog::string_view_t(printable(message)));
}

}  // namespace space::log
