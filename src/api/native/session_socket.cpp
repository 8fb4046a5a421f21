#include "api/native/events.h"

#include <deque>

#include "api/bodies.h"
#include "api/native/errors.h"
#include "base/digest.h"
#include "base/tasks.h"
#include "base/undo.h"
#include "sandboxes/requests/rules.h"

namespace space::api::native {
namespace {

struct ClientFrame {
  std::string type;
  uint64_t seq = 0;
  std::string data_base64;
  int64_t signal = 0;
  int64_t cols = 0;
  int64_t rows = 0;
};
BOOST_DESCRIBE_STRUCT(ClientFrame, (), (type, seq, data_base64, signal, cols, rows))

Result<ClientFrame> read_client_frame(http::Exchange& exchange, std::string_view text) {
  http::Shares::Part memory;
  return from_json<ClientFrame>(TRY(parse_body(exchange, text, memory)));
}

class SocketSink final : public EventSink {
 public:
  explicit SocketSink(http::WebSocket& socket) : socket_(socket) {}

  Status send(std::string_view /*type*/, std::string_view data, std::optional<uint64_t> /*id*/) override {
    return socket_.send_text(data);
  }

  Status idle() override {
    if (ended) return fail(Code::unavailable, "the reader has left");
    if (Steady::now() < next_ping_) return {};
    next_ping_ = after(kKeepAlivePeriod);
    return socket_.ping();
  }

  Status report(const Error& error, std::string_view code) {
    json::object fault = data_plane_fault(error);
    if (!code.empty()) fault["code"] = code;
    return emit("error", fault);
  }

  std::atomic<bool> ended = false;

 private:
  http::WebSocket& socket_;
  Deadline next_ping_ = after(kKeepAlivePeriod);
};

// Acts on what the client sends. Input waits in a bounded queue of its own, so that a process that does not
// read can still be signalled.
class ClientFrames {
 public:
  ClientFrames(http::Exchange& exchange, http::WebSocket& socket, SocketSink& sink,
               const Attachment& attachment)
      : exchange_(exchange), socket_(socket), sink_(sink), attachment_(attachment), reader_([this] {
          read();
        }) {}

  ~ClientFrames() {
    end();
    socket_.close();
  }

 private:
  void end() {
    const std::scoped_lock lock(mutex_);
    sink_.ended = true;
    changed_.notify_all();
  }

  void read() {
    Tasks writer;
    bool has_writer = false;
    for (auto message = socket_.receive(kNever); message && *message; message = socket_.receive(kNever)) {
      // The thread that ends a revoked session may be waiting for the client to read.
      if (is_revoked()) continue;
      if ((*message)->binary) {
        (void)sink_.report({Code::invalid, "frames must be JSON text"}, "binary_client_frames_not_supported");
        continue;
      }
      Result<ClientFrame> frame = read_client_frame(exchange_, (*message)->bytes);
      if (!frame) {
        (void)sink_.report(frame.error(), "attach_frame_invalid");
      } else if (frame->type == "close") {
        (void)sink_.emit("closed", {{"reason", "client_closed"}});
        break;
      } else if (frame->type == "input" || frame->type == "close_stdin") {
        if (!std::exchange(has_writer, true) && !writer.spawn([this] { write_queued(); })) break;
        enqueue(std::move(*frame));
      } else {
        control(*frame);
      }
    }
    end();
  }

  static size_t weight_of(const ClientFrame& frame) { return sizeof frame + frame.data_base64.size(); }

  void enqueue(ClientFrame frame) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return sink_.ended || queued_bytes_ < limits::kQueuedInputBytes; });
    if (sink_.ended) return;
    queued_bytes_ += weight_of(frame);
    queue_.push_back(std::move(frame));
    changed_.notify_all();
  }

  void write_queued() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] { return sink_.ended || !queue_.empty(); });
      if (queue_.empty()) return;
      const ClientFrame frame = std::move(queue_.front());
      queue_.pop_front();
      lock.unlock();
      const Status written = write(frame);
      answer(frame, written, frame.type == "input" ? "input_accepted" : "control_accepted",
             "input_not_supported");
      lock.lock();
      queued_bytes_ -= weight_of(frame);
      changed_.notify_all();
      if (!written && sink_.ended) return;
    }
  }

  Status write(const ClientFrame& frame) {
    if (is_revoked()) return fail(Code::forbidden, "the session was revoked");
    const auto still_wanted = [this] { return !sink_.ended && !is_revoked(); };
    if (frame.type == "input") {
      return sandboxes::write_input(attachment_.sandbox, id(), TRY(from_base64(frame.data_base64)),
                                    still_wanted);
    }
    return ask(protocol::CloseInput{.id = id()});
  }

  void control(const ClientFrame& frame) {
    if (frame.type == "heartbeat") {
      answer(frame, {}, "control_accepted", "");
    } else if (frame.type == "signal") {
      Status sent = sandboxes::check_signal(frame.signal);
      if (sent) sent = ask(protocol::SignalProcess{.id = id(), .signal = static_cast<int>(frame.signal)});
      answer(frame, sent, "control_accepted", "");
    } else if (frame.type == "resize") {
      resize(frame);
    } else {
      (void)sink_.report({Code::invalid, concat("a frame of type '", frame.type, "' is not expected here")},
                         frame.type == "attach" ? "already_attached" : "attach_frame_invalid");
    }
  }

  void resize(const ClientFrame& frame) {
    if (frame.cols < 1 || frame.cols > UINT16_MAX || frame.rows < 1 || frame.rows > UINT16_MAX) {
      (void)sink_.report({Code::invalid, "cols and rows must be from 1 to 65535"}, "invalid_resize");
      return;
    }
    const protocol::TerminalSize size{static_cast<uint16_t>(frame.cols), static_cast<uint16_t>(frame.rows)};
    const Status resized = ask(protocol::ResizeTerminal{.id = id(), .size = size});
    if (!resized) (void)sink_.report(resized.error(), "resize_not_supported");
  }

  void answer(const ClientFrame& frame, const Status& done, std::string_view accepted,
              std::string_view code) {
    (void)(done ? sink_.emit(accepted, {{"seq", frame.seq}}) : sink_.report(done.error(), code));
  }

  template <typename Request>
  Status ask(const Request& request) {
    TRY(sandboxes::ask(*attachment_.sandbox, request, sandboxes::Activity::command));
    return {};
  }

  const std::string& id() const { return attachment_.session.id; }
  bool is_revoked() const { return attachment_.revoked().stop_requested(); }

  http::Exchange& exchange_;
  http::WebSocket& socket_;
  SocketSink& sink_;
  const Attachment& attachment_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<ClientFrame> queue_;
  size_t queued_bytes_ = 0;
  std::jthread reader_;
};

Status copy_to_guest(http::Exchange& exchange, http::WebSocket& socket, Stream& guest,
                     std::atomic<int>& open_halves) {
  while (const auto message = TRY(socket.receive(kNever))) {
    if (message->binary) {
      TRY(guest.write(message->bytes, kNever));
    } else if (TRY(read_client_frame(exchange, message->bytes)).type == "close_stdin") {
      guest.close_write();
      if (--open_halves <= 0) return {};
    }
  }
  return fail(Code::unavailable, "the client has left");
}

Status copy_from_guest(Stream& guest, http::WebSocket& socket, const std::stop_token& revoked) {
  std::vector<char> buffer(64 * kKiB);
  while (true) {
    const Result<size_t> size = guest.read(buffer, after(kKeepAlivePeriod));
    // Being cut off is not the guest's end of file.
    if (revoked.stop_requested()) return fail(Code::forbidden, "the session was revoked");
    if (!size && size.error().code == Code::timed_out) {
      // While the guest takes no input, only a write shows that the client has left.
      TRY(socket.ping());
      continue;
    }
    if (TRY(size) == 0) return socket.send_text(R"({"type":"eof"})");
    TRY(socket.send_binary({buffer.data(), *size}));
  }
}

}  // namespace

Status refuse(http::WebSocket& socket, const Error& error, std::string_view code) {
  const Undo close([&] { socket.close(); });
  SocketSink sink(socket);
  TRY(sink.report(error, code));
  return sink.emit("closed", {{"reason", "error"}});
}

Status serve_events(http::Exchange& exchange, http::WebSocket& socket, sandboxes::Sessions& sessions,
                    const Attachment& attachment, uint64_t after_seq) {
  Result<SessionEvents> events = SessionEvents::open(sessions, attachment, after_seq);
  if (!events) return refuse(socket, events.error());
  SocketSink sink(socket);
  const ClientFrames frames(exchange, socket, sink, attachment);
  return events->send_to(sink);
}

Status serve_port(http::Exchange& exchange, http::WebSocket& socket, const Attachment& attachment) {
  const Result<sandboxes::PortConnection> port =
      sandboxes::connect_port(*attachment.sandbox, attachment.session.target.port);
  if (!port) return refuse(socket, port.error());
  const std::stop_callback cut_off(attachment.revoked(), [&] { port->stream->abort(); });

  std::atomic<int> open_halves = 2;
  std::mutex mutex;
  std::condition_variable_any changed;
  bool client_is_done = false;
  const std::jthread inward([&] {
    if (!copy_to_guest(exchange, socket, *port->stream, open_halves)) port->stream->abort();
    const std::scoped_lock lock(mutex);
    client_is_done = true;
    changed.notify_all();
  });
  if (!copy_from_guest(*port->stream, socket, attachment.revoked())) {
    port->stream->abort();
  } else if (--open_halves > 0) {
    std::unique_lock lock(mutex);
    changed.wait(lock, attachment.revoked(), [&] { return client_is_done; });
  }
  socket.close();
  return {};
}

}  // namespace space::api::native
