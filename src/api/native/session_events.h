// The events of a session, the same over SSE and WebSocket.
#pragma once

#include "api/native/event_reply.h"

namespace space::api::native {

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

}  // namespace space::api::native
