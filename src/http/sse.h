// Server-sent events.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/result.h"

namespace space::http {

// A comment, which readers skip.
inline constexpr std::string_view kEventKeepAlive = ": keep-alive\n\n";

// Line breaks in `data` stay inside the event.
std::string format_event(std::string_view type, std::string_view data,
                         std::optional<uint64_t> id = std::nullopt);

struct Event {
  std::string type = "message";
  std::string data;
  std::optional<std::string> id;  // Only if this event had one.

  bool operator==(const Event&) const = default;
};

// Takes a stream in pieces that may be cut anywhere.
class EventParser {
 public:
  // The events that `bytes` completes. Fails with too_large rather than hold an endless event.
  Result<std::vector<Event>> feed(std::string_view bytes);

 private:
  void take_line(std::vector<Event>& events);

  std::string line_;
  Event event_;
  bool after_return_ = false;
};

}  // namespace space::http
