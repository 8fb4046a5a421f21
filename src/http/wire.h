// HTTP/1.1 messages on a stream: for the server, client and proxy. The gateway relays with it too.
#pragma once

#include <memory>
#include <vector>

#include "base/stream.h"
#include "http/message.h"
#include "http/websocket.h"

namespace space::http {

inline constexpr size_t kBufferBytes = size_t{64} << 10;

// Lets a parser look ahead. A plain read begins with the first byte that was not consumed.
class BufferedStream final : public Stream {
 public:
  explicit BufferedStream(Stream& inner) : inner_(inner) {}

  std::string_view buffered() const { return {buffer_.get() + begin_, end_ - begin_}; }
  void consume(size_t size) { begin_ += size; }
  // Buffers more, and says whether there was any.
  Result<bool> fill(Deadline deadline);

  Result<size_t> read(std::span<char> buffer, Deadline deadline) override;
  Status write(std::string_view bytes, Deadline deadline) override { return inner_.write(bytes, deadline); }
  void close_write() override { inner_.close_write(); }
  void abort() override { inner_.abort(); }
  bool peer_closed() const override { return inner_.peer_closed(); }

 private:
  Stream& inner_;
  // NOLINTNEXTLINE(*-avoid-c-arrays): left uninitialised, so that an idle connection touches one page.
  std::unique_ptr<char[]> buffer_ = std::make_unique_for_overwrite<char[]>(kBufferBytes);
  size_t begin_ = 0;
  size_t end_ = 0;
};

struct Head {
  std::string method;  // Of a request.
  std::string target;
  int status = 0;  // Of a response.
  Headers headers;
  bool is_http_1_0 = false;
  bool keep_alive = false;
  std::optional<uint64_t> length;
};

// One incoming message. A head that two parsers could read in two ways is refused.
class Incoming {
 public:
  static Result<std::unique_ptr<Incoming>> request(BufferedStream& stream, Deadline deadline);
  static Result<std::unique_ptr<Incoming>> response(BufferedStream& stream, std::string_view to_method,
                                                    Deadline deadline);
  virtual ~Incoming() = default;

  virtual const Head& head() const = 0;
  virtual bool done() const = 0;
  // Those that followed a chunked body, once it is done.
  virtual const Headers& trailers() const = 0;
  // The next piece of the body, or 0 at its end.
  virtual Result<size_t> read_some(std::span<char> buffer, Deadline deadline) = 0;

  // Fails with too_large if a longer body was announced.
  Status check_length(size_t limit) const;
  Result<std::string> read_rest(size_t limit, Duration patience);
};

// Each fails with invalid if any part could end its line early.
Result<std::string> format_request_head(std::string_view method, std::string_view target,
                                        const Headers& headers);
Result<std::string> format_response_head(int status, const Headers& headers);

// Frames one outgoing body, and holds it to its announced length.
class BodyWriter {
 public:
  enum class Framing : uint8_t { counted, chunked, until_close, dropped };

  // Counted if `headers` has a Content-Length; otherwise chunked, which it notes there.
  static Result<BodyWriter> announce(Stream& stream, Headers& headers);
  BodyWriter(Stream& stream, Framing framing) : stream_(&stream), framing_(framing) {}

  Status write(std::string_view bytes, Deadline deadline);
  // Only a chunked body can have trailers.
  Status end(Deadline deadline, const Headers& trailers = {});

 private:
  Stream* stream_;
  Framing framing_;
  uint64_t left_ = 0;
};

// In one send if it is small. `patience` is for each piece, so a slow peer is not cut off.
Status write_message(Stream& stream, std::string head, std::string_view body, Duration patience);

// Answers the handshake itself, with 400 if the request is not a proper one.
Result<std::unique_ptr<WebSocket>> accept_websocket(Stream& stream, const RequestHead& request,
                                                    const Headers& reply_headers);
// Null if the server refused. The socket keeps `owner` alive.
Result<std::unique_ptr<WebSocket>> connect_websocket(Stream& stream, std::shared_ptr<void> owner,
                                                     const RequestHead& request, Response& response,
                                                     Deadline deadline);

}  // namespace space::http
