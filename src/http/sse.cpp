#include "http/sse.h"

#include <algorithm>

#include "base/limits.h"

namespace space::http {

constexpr size_t kFramingBytes = 128;

std::string format_event(std::string_view type, std::string_view data, std::optional<uint64_t> id) {
  std::string out = id ? concat("id: ", *id, '\n') : "";
  out.reserve(data.size() + kFramingBytes);
  out += concat("event: ", printable(type), '\n');
  for (std::string_view line : split(data, '\n')) {
    if (line.ends_with('\r')) line.remove_suffix(1);
    for (const std::string_view part : split(line, '\r')) out.append("data: ").append(part).append("\n");
  }
  out += '\n';
  return out;
}

Result<std::vector<Event>> EventParser::feed(std::string_view bytes) {
  std::vector<Event> events;
  while (!bytes.empty()) {
    if (std::exchange(after_return_, false) && bytes.starts_with('\n')) bytes.remove_prefix(1);
    const auto is_break = [](char byte) { return byte == '\n' || byte == '\r'; };
    const std::string_view text(bytes.begin(), std::ranges::find_if(bytes, is_break));
    if (line_.size() + event_.data.size() + text.size() > limits::kAgentFrameBytes * 2)
      return fail(Code::too_large, "an event is too large");
    line_ += text;
    if (text.size() == bytes.size()) break;
    after_return_ = bytes[text.size()] == '\r';
    bytes.remove_prefix(text.size() + 1);
    take_line(events);
    line_.clear();
  }
  return events;
}

void EventParser::take_line(std::vector<Event>& events) {
  if (line_.empty()) {
    Event event = std::exchange(event_, {});
    if (event.data.empty()) return;
    event.data.pop_back();
    events.push_back(std::move(event));
    return;
  }
  const std::string_view line = line_;
  const std::string_view name = line.substr(0, line.find(':'));
  std::string_view value = line.substr(std::min(name.size() + 1, line.size()));
  if (value.starts_with(' ')) value.remove_prefix(1);
  if (name == "event") event_.type = value;
  if (name == "id") event_.id = value;
  if (name == "data") event_.data.append(value).append("\n");
}

}  // namespace space::http
