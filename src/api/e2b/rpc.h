// The Connect protocol with its JSON codec, which is the only one that E2B's clients use.
#pragma once

#include "api/e2b/visit.h"

namespace space::api::e2b {

bool is_rpc(const http::Request& request);
// For a unary call, or a stream that was never let in.
http::Response rpc_error_reply(const Error& error);

// Messages in both directions. Each is a flag byte, a 32-bit big-endian length and JSON.
class RpcStream {
 public:
  static Result<RpcStream> open(http::Exchange& exchange);

  // Nothing, once the client has sent its last.
  Result<std::optional<json::value>> receive();
  // For a call whose request is one message.
  template <typename Request>
  Result<Request> request() {
    return from_json<Request>(TRY(only_message()));
  }
  Status send(const json::object& message);

  // How long the client gives the call.
  const std::optional<Duration>& timeout() const { return timeout_; }
  // Until when to wait for the next event before tending the stream.
  Deadline next_tending() const { return std::min(deadline_, after(500ms)); }
  // Between messages. Sends `keepalive` when one is due, and fails if the client has left or its time is up.
  Status tend(const json::object& keepalive);
  // Sends the closing message.
  Status finish(const Status& outcome);

 private:
  explicit RpcStream(http::Exchange& exchange) : exchange_(exchange) {}
  Result<json::value> only_message();
  Result<std::string> read_up_to(size_t size);
  Status send_frame(char flags, const json::object& message);

  http::Exchange& exchange_;
  http::Shares::Part message_memory_;  // For the last that was received.
  std::optional<Duration> timeout_;
  Deadline deadline_ = kNever;
  Duration keepalive_period_{};
  Deadline next_keepalive_;
};

Result<json::value> read_unary_request(http::Exchange& exchange, http::Shares::Part& memory);
Status send_unary_reply(http::Exchange& exchange, const json::object& reply);

template <typename Request>
AgentEndpoint unary(Result<json::object> (*answer)(Visit&, const Request&)) {
  return [answer](Visit& visit) -> Status {
    http::Shares::Part memory;
    const auto request = TRY(from_json<Request>(TRY(read_unary_request(visit.exchange, memory))));
    return send_unary_reply(visit.exchange, TRY(answer(visit, request)));
  };
}

AgentEndpoint streaming(Status (*answer)(Visit&, RpcStream&));

}  // namespace space::api::e2b
