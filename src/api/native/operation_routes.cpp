#include "api/native/event_reply.h"
#include "api/native/paging.h"
#include "api/native/routes.h"
#include "api/native/views.h"
#include "base/ids.h"
#include "sandboxes/requests/rules.h"

namespace space::api::native {
namespace {

Result<sandboxes::Operation> find_operation(const Call& call, Deadline deadline = Steady::now()) {
  const std::string& id = call.parameter("operation_id");
  if (!is_id(sandboxes::kOperationIdPrefix, id)) return invalid_field("operation_id", "is malformed");
  return call.control.operations.wait(call.principal.tenant, id, deadline);
}

// An operation's history follows from its times. The sequence of element N is N + 1.
std::vector<json::object> events_of(const sandboxes::Operation& operation) {
  std::vector<json::object> events;
  const auto add = [&](std::string_view type, Timestamp at, json::value event) {
    events.push_back({{"operation_id", operation.id},
                      {"sequence", events.size() + 1},
                      {"event_type", concat("operation.", type)},
                      {"event", std::move(event)},
                      {"created_at", view(at)}});
  };
  add("created", operation.created_at, nullptr);
  add("claimed", operation.created_at, nullptr);
  if (operation.completed_at) {
    add(operation.error ? "failed" : "completed", *operation.completed_at,
        view(operation)[operation.error ? "terminal_error" : "result"]);
  }
  return events;
}

Status stream_events(Call& call, sandboxes::Operation operation) {
  size_t sent = TRY(last_event_id(call));
  EventReply reply(call.exchange);
  TRY(reply.begin(200));
  while (true) {
    for (const std::vector<json::object> events = events_of(operation); sent < events.size(); ++sent) {
      TRY(reply.send(events[sent].at("event_type").as_string(), json::serialize(events[sent]), sent + 1));
    }
    if (operation.completed_at) return reply.end();
    TRY(reply.idle());
    operation = TRY(find_operation(call, after(1s)));
  }
}

Status operation_events(Call& call) {
  const sandboxes::Operation operation = TRY(find_operation(call));
  if (call.accepts_events()) return stream_events(call, operation);
  Page page = TRY(Page::requested(call));
  const std::vector<json::object> all = events_of(operation);
  for (size_t i = parse_integer<size_t>(page.last_key()).value_or(0); i < all.size(); ++i)
    page.add(concat(i + 1), all[i]);
  return call.reply(200, page.body());
}

}  // namespace

void add_operation_routes(Routes& routes) {
  routes.add("GET", "/v1/operations/{operation_id}",
             {Access::list, On::any_node,
              [](Call& call) -> Status { return call.reply(200, view(TRY(find_operation(call)))); }});
  routes.add("GET", "/v1/operations/{operation_id}/events", {Access::list, On::any_node, operation_events});
}

}  // namespace space::api::native
