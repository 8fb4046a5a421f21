// A session over a WebSocket: events and input as JSON frames, or a port's bytes as binary ones.
#pragma once

#include "api/native/session_events.h"

namespace space::api::native {

// Each serves an accepted WebSocket until the session's stream ends or the client leaves.
Status serve_events(http::Exchange& exchange, http::WebSocket& socket, sandboxes::Sessions& sessions,
                    const Attachment& attachment, uint64_t after_seq);
Status serve_port(http::Exchange& exchange, http::WebSocket& socket, const Attachment& attachment);

// Sends an `error` event and closes.
Status refuse(http::WebSocket& socket, const Error& error, std::string_view code = {});

}  // namespace space::api::native
