// Streams of events, apart from what carries them.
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

}  // namespace space::api::native
