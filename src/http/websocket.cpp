// Beast's synchronous WebSocket is for one thread. Here one mutex guards it, and is never held while waiting
// on the socket: Beast writes into a buffer that is flushed outside the lock, and its reads let go of it.

//
// Assertions are off for the reason in wire_reader.cpp: the same parser reads the handshake's reply.
#define BOOST_DISABLE_ASSERTS

#include <boost/beast/websocket/stream.hpp>
#include <condition_variable>
#include <mutex>

#include "base/limits.h"
#include "http/wire.h"

namespace space::http {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
using beast::error_code;
using Lock = std::unique_lock<std::mutex>;

constexpr Duration kClosePollTime = 500ms;
constexpr Duration kCloseTime = 5s;

// Beast's next layer. Every call is made with `mutex` held.
struct Transport {
  explicit Transport(Stream& connection) : stream(connection) {}

  // Sends what is queued, unless another thread is already at it.
  Status flush(Deadline until) {
    if (flushing) return {};
    flushing = true;
    Status status;
    while (status && !output.empty()) {
      const std::string bytes = std::exchange(output, {});
      mutex.unlock();
      status = stream.write(bytes, until);
      mutex.lock();
    }
    if (!status) stream.abort();  // Half a frame may have gone out.
    flushing = false;
    flushed.notify_all();
    return status;
  }

  Result<size_t> read(std::span<char> buffer) {
    if (closed) return 0;
    if (output.size() > kBufferBytes) return fail(Code::unavailable, "the peer pings but does not read");
    TRY(flush(deadline));
    while (!closed) {
      const Deadline until = deadline;
      mutex.unlock();
      Result<size_t> size = stream.read(buffer, std::min(until, after(kClosePollTime)));
      mutex.lock();
      if (closed) break;
      if (size || size.error().code != Code::timed_out || Steady::now() >= until) return size;
    }
    return 0;
  }

  template <typename Buffers>
  size_t read_some(const Buffers& buffers, error_code& error) {
    const asio::mutable_buffer first = beast::buffers_front(buffers);
    const Result<size_t> size = read({static_cast<char*>(first.data()), first.size()});
    if (!size) failure = size.error();
    error = size.value_or(0) == 0 ? error_code(asio::error::eof) : error_code();
    return size.value_or(0);
  }

  template <typename Buffers>
  size_t write_some(const Buffers& buffers, error_code& error) {
    const size_t before = output.size();
    for (const asio::const_buffer piece : beast::buffers_range_ref(buffers)) {
      output.append(static_cast<const char*>(piece.data()), piece.size());
    }
    error = {};
    return output.size() - before;
  }

  // Beast's concepts ask for these, and its calls that take an error_code never use them.
  template <typename Buffers>
  size_t read_some(const Buffers& buffers);
  template <typename Buffers>
  size_t write_some(const Buffers& buffers);
  using executor_type = asio::any_io_executor;
  static executor_type get_executor() {
    static asio::io_context idle;
    return idle.get_executor();
  }

  friend void teardown(beast::role_type /*role*/, Transport& /*transport*/, error_code& error) { error = {}; }

  Stream& stream;
  std::mutex mutex;
  std::condition_variable flushed;
  std::string output;
  bool flushing = false;
  bool closed = false;
  Deadline deadline = kNever;
  std::optional<Error> failure;
};

class BeastWebSocket final : public WebSocket {
 public:
  BeastWebSocket(Stream& stream, std::shared_ptr<void> owner)
      : owner_(std::move(owner)), transport_(stream), socket_(transport_) {
    socket_.read_message_max(message_limit_);
    socket_.auto_fragment(false);
  }

  Status accept(const RequestHead& from, const Headers& reply_headers) {
    const Lock lock(transport_.mutex);
    beast::websocket::request_type request(beast::http::string_to_verb(from.method), "/", 11);
    for (const auto& [name, value] : from.headers) request.insert(name, value);
    socket_.set_option(
        beast::websocket::stream_base::decorator([reply_headers](beast::websocket::response_type& response) {
          response.set("Server", "spaceport");
          for (const auto& [name, value] : reply_headers) response.insert(name, value);
        }));
    error_code error;
    socket_.accept(request, error);
    TRY(transport_.flush(after(limits::kBodyStallTime)));
    if (error) return fail(Code::invalid, error.message());
    return {};
  }

  // Whether the server agreed.
  Result<bool> connect(const RequestHead& from, Response& into, Deadline deadline) {
    const Lock lock(transport_.mutex);
    transport_.deadline = deadline;
    socket_.set_option(beast::websocket::stream_base::decorator(
        [headers = from.headers](beast::websocket::request_type& request) {
          for (const auto& [name, value] : headers) request.set(name, value);
        }));
    beast::websocket::response_type response;
    error_code error;
    socket_.handshake(response, "", from.target, error);
    if (error && error != beast::websocket::error::upgrade_declined) return failure(error);
    into.status = static_cast<int>(response.result_int());
    for (const auto& field : response) into.headers.add(field.name_string(), field.value());
    into.body = std::move(response.body());
    return !error;
  }

  Result<std::optional<Message>> receive(Deadline deadline) override {
    const Lock lock(transport_.mutex);
    if (transport_.closed) return std::nullopt;
    transport_.deadline = deadline;
    Message message;
    auto buffer = asio::dynamic_buffer(message.bytes);
    error_code error;
    socket_.read(buffer, error);
    message.binary = socket_.got_binary();
    // The answer to a ping or a close. If it cannot be sent, the next call fails.
    std::ignore = transport_.flush(after(kCloseTime));
    if (!error) return message;
    if (error == beast::websocket::error::closed || transport_.closed) return std::nullopt;
    return failure(error);
  }

  void limit_messages(size_t bytes) override {
    const Lock lock(transport_.mutex);
    socket_.read_message_max(message_limit_ = bytes);
  }

  Status send_text(std::string_view text) override { return send_message(text, false); }
  Status send_binary(std::string_view bytes) override { return send_message(bytes, true); }
  Status ping() override {
    return send([&](error_code& error) { socket_.ping({}, error); });
  }

  void close() override {
    const Lock lock(transport_.mutex);
    if (std::exchange(transport_.closed, true)) return;
    // Beast would wait for the peer's closing frame, but the transport now reads as ended.
    error_code ended;
    if (socket_.is_open()) socket_.close(beast::websocket::close_code::normal, ended);
    std::ignore = transport_.flush(after(kCloseTime));
  }

  void abort() override { transport_.stream.abort(); }

 private:
  Status send_message(std::string_view bytes, bool binary) {
    return send([&](error_code& error) {
      socket_.binary(binary);
      socket_.write(asio::const_buffer(bytes.data(), bytes.size()), error);
    });
  }

  Status send(const std::function<void(error_code&)>& queue_frame) {
    Lock lock(transport_.mutex);
    transport_.flushed.wait(lock, [&] { return !transport_.flushing; });
    if (!socket_.is_open()) return fail(Code::unavailable, "the WebSocket is closed");
    error_code error;
    queue_frame(error);
    if (error) return failure(error);
    return transport_.flush(kNever);
  }

  Failure failure(const error_code& error) const {
    if (transport_.failure) return Failure(*transport_.failure);
    if (error == beast::websocket::error::message_too_big) {
      return fail(Code::too_large, "a message is larger than ", message_limit_, " bytes");
    }
    if (error.category() == make_error_code(beast::websocket::error::closed).category()) {
      return fail(Code::invalid, error.message());
    }
    return fail(Code::unavailable, "the connection was cut");
  }

  size_t message_limit_ = limits::kWebSocketMessageBytes;
  std::shared_ptr<void> owner_;
  Transport transport_;
  beast::websocket::stream<Transport&, false> socket_;
};

}  // namespace

Result<std::unique_ptr<WebSocket>> accept_websocket(Stream& stream, const RequestHead& request,
                                                    const Headers& reply_headers) {
  TRY(format_response_head(101, reply_headers));
  auto socket = std::make_unique<BeastWebSocket>(stream, nullptr);
  TRY(socket->accept(request, reply_headers));
  return socket;
}

Result<std::unique_ptr<WebSocket>> connect_websocket(Stream& stream, std::shared_ptr<void> owner,
                                                     const RequestHead& request, Response& response,
                                                     Deadline deadline) {
  TRY(format_request_head("GET", request.target, request.headers));
  auto socket = std::make_unique<BeastWebSocket>(stream, std::move(owner));
  if (!TRY(socket->connect(request, response, deadline))) return nullptr;
  return socket;
}

}  // namespace space::http
