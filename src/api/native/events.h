// Streams of events, the same over SSE and WebSocket, and a session's among them.
#pragma once

#include "api/native/call.h"

namespace space::api::native {

// Where a stream's events go: into a reply, or down a WebSocket.
class EventSink {
 public:
  virtual ~EventSink() = default;

  virtual Status send(std::string_view type, std::string_view data, std::optional<uint64_t> id) = 0;
  // Called while nothing happens. Keeps the connection alive, and fails once the reader has left.
  virtual Status idle() = 0;

  // Puts the type into the data too.
  Status emit(std::string_view type, const json::object& members, std::optional<uint64_t> id = std::nullopt);
};

inline constexpr Duration kKeepAlivePeriod = 15s;

// Server-sent events.
class EventReply final : public EventSink {
 public:
  explicit EventReply(http::Exchange& exchange) : exchange_(exchange) {}

  Status begin(int status);
  Status send(std::string_view type, std::string_view data, std::optional<uint64_t> id) override;
  Status idle() override;
  Status end() { return exchange_.end_reply(); }

 private:
  http::Exchange& exchange_;
  Deadline next_keep_alive_ = after(kKeepAlivePeriod);
};

// From Last-Event-ID or, since a browser's WebSocket cannot set it, the query. 0 if there is none.
Result<uint64_t> last_event_id(const Call& call);

using Attachment = sandboxes::Sessions::Attachment;

// A process or a watch that has been opened, and whose events have yet to be sent. Opening comes first so
// that a failure to start can still be an HTTP error.
class SessionEvents {
 public:
  static Result<SessionEvents> open(sandboxes::Sessions& sessions, const Attachment& attachment,
                                    uint64_t after_seq);

  // From `attached` to `closed`. Fails only if the sink does.
  Status send_to(EventSink& sink);

 private:
  struct Watch {
    sandboxes::Sandbox::Use use;
    protocol::AgentClient::Dialogue call;
  };

  SessionEvents(sandboxes::Sessions& sessions, Attachment attachment)
      : sessions_(sessions), attachment_(std::move(attachment)) {}
  Status send_file_events(Watch& watch, EventSink& sink) const;

  sandboxes::Sessions& sessions_;
  Attachment attachment_;
  std::optional<sandboxes::ProcessStream> process_;
  std::optional<Watch> watch_;
};

// From `process_started` to `closed`. Gives whether the process has ended.
Result<bool> send_process_events(const sandboxes::Sandbox& sandbox, sandboxes::ProcessStream& stream,
                                 EventSink& sink, const std::stop_token& revoked = {});

// A session over a WebSocket: events and input as JSON frames, or a port's bytes as binary ones.
// Each serves an accepted WebSocket until the session's stream ends or the client leaves.
Status serve_events(http::Exchange& exchange, http::WebSocket& socket, sandboxes::Sessions& sessions,
                    const Attachment& attachment, uint64_t after_seq);
Status serve_port(http::Exchange& exchange, http::WebSocket& socket, const Attachment& attachment);

// Sends an `error` event and closes.
Status refuse(http::WebSocket& socket, const Error& error, std::string_view code = {});

}  // namespace space::api::native
