#include "api/native/event_reply.h"

#include "http/sse.h"
#include "sandboxes/requests/rules.h"

namespace space::api::native {

Status EventSink::emit(std::string_view type, const json::object& members, std::optional<uint64_t> id) {
  json::object event{{"type", type}};
  event.insert(members.begin(), members.end());
  return send(type, json::serialize(event), id);
}

Status EventReply::begin(int status) {
  return exchange_.begin_reply(
      status,
      {{"Content-Type", "text/event-stream"}, {"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}});
}

Status EventReply::send(std::string_view type, std::string_view data, std::optional<uint64_t> id) {
  return exchange_.write(http::format_event(type, data, id));
}

Status EventReply::idle() {
  if (exchange_.client_gone()) return fail(Code::unavailable, "the reader has left");
  if (Steady::now() < next_keep_alive_) return {};
  next_keep_alive_ = after(kKeepAlivePeriod);
  return exchange_.write(http::kEventKeepAlive);
}

Result<uint64_t> last_event_id(const Call& call) {
  const http::Request& request = call.exchange.request();
  const auto id = parse_integer<uint64_t>(
      request.headers.get("Last-Event-ID").value_or(request.query_value("last_event_id").value_or("0")));
  if (!id) return invalid_field("Last-Event-ID", "must be a whole number");
  return *id;
}

}  // namespace space::api::native
