#include "api/native/events.h"

#include "api/native/errors.h"
#include "base/digest.h"
#include "http/sse.h"

namespace space::api::native {
namespace {

using Kind = sandboxes::ProcessStream::Event::Kind;

// How soon a quiet stream notices that its reader has left or its session was revoked.
constexpr Duration kLookUpPeriod = 500ms;

std::string current_node_of(const sandboxes::Sandbox& sandbox) {
  const std::string id = sandbox.record().node_id;
  return id.empty() ? "local" : id;
}

Status close(EventSink& sink, std::string_view reason) {
  return sink.emit("closed", {{"reason", reason}});
}

Status close_with(EventSink& sink, const Error& error) {
  json::object fault = data_plane_fault(error);
  fault["code"] = "backend_stream_error";
  TRY(sink.emit("error", fault));
  return close(sink, "error");
}

// Written out directly, since this is most of a stream's bytes and base64 needs no escaping.
Status send_output(EventSink& sink, std::string_view type, const sandboxes::ProcessStream::Event& event) {
  return sink.send(type,
                   concat(R"({"type":")", type, R"(","seq":)", event.seq, R"(,"data_base64":")",
                          to_base64(event.bytes), "\"}"),
                   event.seq);
}

}  // namespace

Result<bool> send_process_events(const sandboxes::Sandbox& sandbox, sandboxes::ProcessStream& stream,
                                 EventSink& sink, const std::stop_token& revoked) {
  const std::string id = stream.process().id;
  TRY(sink.emit("process_started", {{"process_id", id}, {"pid", stream.process().pid}}));
  bool truncated = false;
  int generation = 1;
  while (!revoked.stop_requested()) {
    const auto event = stream.next(after(kLookUpPeriod));
    if (!event) {
      TRY(close_with(sink, event.error()));
      return false;
    }
    switch (event->kind) {
      case Kind::standard_output:
        TRY(send_output(sink, "stdout", *event));
        break;
      case Kind::standard_error:
        TRY(send_output(sink, "stderr", *event));
        break;
      case Kind::gap:
        truncated = true;
        TRY(sink.emit("resync_required", {{"reason", "cursor_out_of_window"}}, event->seq));
        break;
      case Kind::reconnecting:
        TRY(sink.emit("backend_reconnecting",
                      {{"route_generation", generation}, {"reason", "backend_restart"}}));
        break;
      case Kind::reconnected:
        TRY(sink.emit("backend_reconnected",
                      {{"route_generation", ++generation}, {"current_node_id", current_node_of(sandbox)}}));
        break;
      case Kind::quiet:
        TRY(sink.idle());
        break;
      case Kind::exited:
        TRY(sink.emit("process_exited", {{"process_id", id},
                                         {"exit_code", event->exit.code},
                                         {"status", to_json(event->exit.ending)},
                                         {"out_of_memory", event->exit.out_of_memory},
                                         {"output_truncated", truncated}}));
        [[fallthrough]];
      case Kind::caught_up:
        TRY(close(sink, "backend_closed"));
        return event->kind == Kind::exited;
    }
  }
  TRY(close(sink, "revoked"));
  return false;
}

Result<SessionEvents> SessionEvents::open(sandboxes::Sessions& sessions, const Attachment& attachment,
                                          uint64_t after_seq) {
  const sandboxes::SessionTarget& target = attachment.session.target;
  SessionEvents events(sessions, attachment);
  if (target.kind == sandboxes::SessionKind::port) return fail(Code::invalid, "a port session has no events");
  if (target.kind != sandboxes::SessionKind::file_watch) {
    events.process_.emplace(TRY(sessions.open_process(attachment, after_seq)));
    return events;
  }
  sandboxes::Sandbox::Use use = TRY(attachment.sandbox->use(sandboxes::Activity::access));
  const protocol::WatchFolder request{
      .actor = {target.user}, .path = target.path, .recursive = target.recursive};
  auto call = TRY(use.agent().begin(request));
  TRY(call.channel().receive_message<protocol::FileEntry>(after(limits::kAgentCallTime)));
  TRY(sessions.note_attached(attachment));
  events.watch_.emplace(std::move(use), std::move(call));
  return events;
}

Status SessionEvents::send_file_events(Watch& watch, EventSink& sink) const {
  if (attachment_.session.attachments > 0)
    TRY(sink.emit("resync_required", {{"reason", "file_watch_restarted"}}));
  uint64_t seq = 0;
  while (!attachment_.revoked().stop_requested()) {
    const auto event = watch.call.channel().receive_message<protocol::FileEvent>(after(kLookUpPeriod));
    if (event) {
      TRY(sink.emit("file_event", {{"seq", ++seq}, {"path", event->path}, {"kind", to_json(event->kind)}}));
    } else if (event.error().code == Code::timed_out) {
      TRY(sink.idle());
    } else {
      return close_with(sink, event.error());
    }
  }
  return close(sink, "revoked");
}

Status SessionEvents::send_to(EventSink& sink) {
  TRY(sink.emit("attached", {{"session_id", attachment_.session.id},
                             {"route_generation", 1},
                             {"current_node_id", current_node_of(*attachment_.sandbox)}}));
  if (watch_) return send_file_events(*watch_, sink);
  if (process_ && TRY(send_process_events(*attachment_.sandbox, *process_, sink, attachment_.revoked()))) {
    sessions_.note_ended(attachment_, sandboxes::SessionState::closed);
  }
  return {};
}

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
  const http::RequestHead& request = call.exchange.request();
  const auto id = parse_integer<uint64_t>(
      request.headers.get("Last-Event-ID").value_or(request.query_value("last_event_id").value_or("0")));
  if (!id) return invalid_field("Last-Event-ID", "must be a whole number");
  return *id;
}

}  // namespace space::api::native
