// One side of an HTTP/2 connection, over nghttp2. It moves no bytes itself, and is for one thread at a time.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "http/message.h"

struct nghttp2_session;

namespace space::gateway {

class Http2Session {
 public:
  enum class Role : uint8_t { server, client };

  // The error codes of RFC 9113 that the relay itself uses.
  static constexpr uint32_t kInternalError = 2;
  static constexpr uint32_t kRefusedStream = 7;
  static constexpr uint32_t kCancel = 8;

  class Events {
   public:
    virtual ~Events() = default;

    // A request, a reply or trailers, pseudo-headers first. `last` says that on_end follows at once.
    virtual void on_headers(int32_t stream, http::Headers headers, bool last) = 0;
    // The peer may send no more than a window of these until they are released.
    virtual void on_data(int32_t stream, std::string_view bytes) = 0;
    virtual void on_end(int32_t stream) = 0;
    // Of what was given to send_data, all has gone.
    virtual void on_drained(int32_t stream) = 0;
    virtual void on_close(int32_t stream, uint32_t error) = 0;
    virtual void on_goaway() = 0;
  };

  Http2Session(Role role, Events& events);
  Http2Session(const Http2Session&) = delete;
  Http2Session& operator=(const Http2Session&) = delete;
  ~Http2Session();

  Status receive(std::string_view bytes);
  // The next bytes for the peer, or none.
  Result<std::string> take_output();
  bool is_finished() const;

  Result<int32_t> send_request(const http::Headers& headers, bool last);
  void send_interim_reply(int32_t stream, const http::Headers& headers);
  void send_reply(int32_t stream, const http::Headers& headers, bool last);
  void send_data(int32_t stream, std::string_view bytes);
  void send_end(int32_t stream, http::Headers trailers = {});
  // Lets the peer send as much again as it has sent on the stream.
  void release(int32_t stream);
  void reset(int32_t stream, uint32_t error);
  void go_away();

 private:
  struct Callbacks;
  struct StreamState {
    http::Headers incoming;
    size_t incoming_bytes = 0;
    size_t unreleased = 0;
    std::string outgoing;
    size_t sent = 0;
    bool ending = false;
    http::Headers trailers;
  };

  StreamState* find(int32_t stream);

  Events& events_;
  std::map<int32_t, StreamState> streams_;
  nghttp2_session* session_ = nullptr;
};

}  // namespace space::gateway
