#include "cli/remote_process.h"

#include <csignal>

#include "base/digest.h"
#include "base/limits.h"
#include "cli/output.h"

namespace space::cli {
namespace {

constexpr Duration kResumeTime = 2min;
constexpr Duration kResumePauseTime = 500ms;
constexpr Duration kGraceTime = 10s;
constexpr int kInterruptsToGiveUp = 3;
constexpr int kCannotExecute = 126;
constexpr int kNotFound = 127;
constexpr int kSignalBase = 128;

// Marks an error that came as an event, and so is about the command and not the way to it.
constexpr const char* kFromEvent = "from_event";

std::optional<int> spawn_failure_code(const Error& error) {
  if (!error.details.contains(kFromEvent)) return std::nullopt;
  if (error.code == Code::not_found) return kNotFound;
  if (error.code == Code::forbidden || error.code == Code::invalid) return kCannotExecute;
  return std::nullopt;
}

constexpr size_t kPieceBytes = 64 * kKiB;
constexpr int64_t kUnacknowledgedPieces = 4;

}  // namespace

Result<std::unique_ptr<RemoteProcess>> RemoteProcess::prepare(Api& api, std::function<void()> before_exit) {
  Api signal_api = TRY(api.another());
  Fd signals = TRY(catch_signals());
  return std::make_unique<RemoteProcess>(api, std::move(signal_api), std::move(signals),
                                         std::move(before_exit));
}

RemoteProcess::RemoteProcess(Api& api, Api signal_api, Fd signals, std::function<void()> before_exit)
    : api_(api),
      signal_api_(std::move(signal_api)),
      signals_(std::move(signals)),
      before_exit_(std::move(before_exit)),
      signal_thread_([this](const InputThread::Wait& wait) { watch_signals(wait); }) {}

Result<int> RemoteProcess::run(const std::string& sandbox_id, const json::object& command, Printing output) {
  sandbox_path_ = sandbox_path(sandbox_id);
  has_terminal_ = command.contains("pty");
  output_ = output;
  const json::value made = TRY(api_.post(sandbox_path_ + "/commands", command));
  process_id_ = http::percent_encode(text_at(made, "/process_id"));

  std::optional<RawTerminal> raw;
  if (value_at(command, "/stdin") == true) {
    if (has_terminal_) raw.emplace();
    input_.read_stdin();
  }
  Status followed = follow(value_at(made, "/attach"));
  if (!followed && started_ && reason_of(followed.error()) != "process_lost")
    followed = resume(followed.error());
  input_.disconnect();
  raw.reset();
  if (followed) return report();
  const std::optional<int> code = spawn_failure_code(followed.error());
  if (started_ || !code) return Failure(followed.error());
  say(followed.error().message);
  return *code;
}

Status RemoteProcess::follow(const json::value& attach) {
  const std::string query = stream_.last_sequence > 0 ? concat("?last_event_id=", stream_.last_sequence) : "";
  const std::shared_ptr<http::WebSocket> socket = TRY(api_.attach(attach, query));
  while (stream_.exit.is_null() && stream_.written) {
    const auto message = TRY(socket->receive(kNever));
    if (!message) return fail(Code::unavailable, "the server closed the command's stream");
    const json::value event = TRY(parse_json(message->bytes));
    if (text_at(event, "/type") == "process_started") {
      started_ = true;
      ++attachments_;
      input_.connect(socket);
    }
    TRY(take_event(event));
  }
  return {};
}

Status RemoteProcess::take_event(const json::value& event) {
  const std::string type = text_at(event, "/type");
  if (type == "stdout" || type == "stderr") return take_output(type, event);
  if (type == "input_accepted") input_.acknowledge(number_at(event, "/seq"));
  if (type == "process_exited") stream_.exit = event;
  if (type == "resync_required" && text_at(event, "/reason") != "process_stream_reconnected") {
    stream_.truncated = true;
    say("some output was lost: the sandbox no longer had it");
  }
  return type == "error" ? take_error(event) : Status();
}

Status RemoteProcess::take_error(const json::value& event) {
  Error error = error_from(event);
  const std::string code = text_at(event, "/code");
  if (code == "resize_not_supported") return {};
  // The command has closed its stdin, or ended: as with a local pipe, the rest is not wanted.
  if (code == "input_not_supported" && value_at(event, "/retryable") == false && !is_asleep(error)) {
    input_.stop();
    return {};
  }
  error.details.emplace(kFromEvent, "");
  return Failure(std::move(error));
}

Status RemoteProcess::take_output(const std::string& name, const json::value& event) {
  const std::string bytes = TRY(from_base64(text_at(event, "/data_base64")));
  stream_.last_sequence = number_at(event, "/seq");
  if (output_ == Printing::pass_through || has_terminal_) {
    stream_.written = write_out(name == "stdout" ? STDOUT_FILENO : STDERR_FILENO, bytes);
    return {};
  }
  std::string& captured = stream_.captured[name];
  const size_t room = limits::kExecOutputBytes - captured.size();
  stream_.truncated |= bytes.size() > room;
  captured.append(bytes, 0, room);
  return {};
}

Status RemoteProcess::resume(Error cause) {
  for (Deadline last_try = after(kResumeTime); Steady::now() < last_try;) {
    // Sending it again could repeat it. Someone at a terminal sees what arrived; a pipe does not.
    if (!input_.disconnect() && !has_terminal_) {
      return fail(Code::unavailable,
                  "the connection broke with input under way, which may be lost: ", cause.message);
    }
    std::this_thread::sleep_for(kResumePauseTime);
    const Result<json::value> sandbox = api_.get(sandbox_path_ + "?include_deleted=true");
    if (!sandbox && sandbox.error().code == Code::unavailable) continue;
    const std::string state = text_at(TRY(sandbox), "/state");
    if (state == "deleted" || state == "failed" || state == "stopped") {
      return fail(Code::conflict, "the sandbox ended while the command ran (",
                  text_at(*sandbox, "/end_reason"), ')');
    }
    // Whoever put it to sleep meant to, so the command goes on when it wakes. But someone at a terminal is
    // using it.
    if (state != "running") {
      if (has_terminal_) TRY(api_.complete("POST", sandbox_path_ + ":wake"));
      last_try = after(kResumeTime);
      continue;
    }
    const int attachments = attachments_;
    const Result<json::value> attach = api_.send(
        "POST", concat(sandbox_path_, "/sessions/", process_id_, ":token"), nullptr, IfAsleep::fail);
    const Status followed = attach ? follow(*attach) : Failure(attach.error());
    if (followed) return {};
    cause = followed.error();
    if (cause.code == Code::not_found || cause.code == Code::forbidden || cause.code == Code::invalid) break;
    if (attachments_ > attachments) last_try = after(kResumeTime);
  }
  return context(Status(Failure(cause)), "lost the command");
}

Result<int> RemoteProcess::report() {
  if (!stream_.written) {
    // As in a local pipeline whose reader has left.
    std::ignore = send_signal(api_, SIGPIPE);
    if (stream_.written.error().code != Code::unavailable) return Failure(stream_.written.error());
    return kSignalBase + SIGPIPE;
  }
  const bool out_of_memory = value_at(stream_.exit, "/out_of_memory") == true;
  const std::string status = text_at(stream_.exit, "/status");
  const int code = static_cast<int>(number_at(stream_.exit, "/exit_code"));
  if (out_of_memory)
    say("the sandbox ran out of memory and a process was killed; --memory gives a new one more");
  if (status == "timed_out") say("the command timed out");
  if (output_ == Printing::as_json) {
    TRY(print_json({{"exit_code", code},
                    {"status", status},
                    {"stdout", to_json(stream_.captured["stdout"])},
                    {"stderr", to_json(stream_.captured["stderr"])},
                    {"truncated", stream_.truncated},
                    {"out_of_memory", out_of_memory}}));
  }
  return code;
}

void RemoteProcess::watch_signals(const InputThread::Wait& wait) {
  int interrupts = 0;
  int ending_signal = 0;
  Deadline grace_end = kNever;
  while (wait(signals_.get(), grace_end)) {
    if (Steady::now() >= grace_end) give_up(ending_signal);
    const int number = next_signal(signals_);
    if (number == SIGWINCH && started_ && has_terminal_) {
      json::object frame = terminal_size();
      frame["type"] = "resize";
      input_.send(frame);
    }
    if (number == 0 || number == SIGWINCH) continue;
    if (number == SIGINT && ++interrupts == kInterruptsToGiveUp) give_up(number);
    if (!started_) give_up(number);
    // A command that has just ended is not found, and its exit code is on its way.
    const Status sent = send_signal(signal_api_, number);
    if (!sent && sent.error().code != Code::not_found) give_up(number);
    if (!sent || number == SIGTERM || number == SIGHUP) {
      ending_signal = number;
      grace_end = std::min(grace_end, after(kGraceTime));
    }
  }
}

// Not on the WebSocket, where it would queue behind input that the command is not reading.
Status RemoteProcess::send_signal(Api& api, int number) {
  TRY(api.send("POST", concat(sandbox_path_, "/processes/", process_id_, ":signal"),
               json::object{{"signal", number}}, IfAsleep::fail));
  return {};
}

// The main thread may be stuck in a write to stdout, so this one ends the program.
void RemoteProcess::give_up(int signal_number) {
  RawTerminal::restore();
  // In case the server hangs too.
  std::thread([signal_number] {
    std::this_thread::sleep_for(kGraceTime);
    std::_Exit(kSignalBase + signal_number);
  }).detach();
  if (before_exit_) before_exit_();
  std::_Exit(kSignalBase + signal_number);
}

ProcessInput::~ProcessInput() {
  disconnect();
  stop();
}

void ProcessInput::stop() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  changed_.notify_all();
}

void ProcessInput::read_stdin() {
  thread_.emplace([this](const InputThread::Wait& wait) { pump(wait); });
}

void ProcessInput::connect(std::shared_ptr<http::WebSocket> socket) {
  std::unique_lock lock(mutex_);
  socket_ = std::move(socket);
  changed_.notify_all();
  if (!at_end_) return;
  // The last connection may have dropped before this arrived.
  const json::object frame{{"type", "close_stdin"}, {"seq", sent_ + 1}};
  lock.unlock();
  send(frame);
}

bool ProcessInput::disconnect() {
  const std::scoped_lock lock(mutex_);
  if (socket_) std::exchange(socket_, nullptr)->abort();
  return std::exchange(acknowledged_, sent_) >= sent_ || stopping_;
}

void ProcessInput::acknowledge(int64_t sequence) {
  const std::scoped_lock lock(mutex_);
  acknowledged_ = std::max(acknowledged_, sequence);
  changed_.notify_all();
}

void ProcessInput::send(const json::object& frame) {
  std::unique_lock lock(mutex_);
  const auto socket = socket_;
  lock.unlock();
  // The thread that receives notices a broken connection.
  if (socket) std::ignore = socket->send_text(json::serialize(frame));
}

void ProcessInput::pump(const InputThread::Wait& wait) {
  std::vector<char> buffer(kPieceBytes);
  while (wait(STDIN_FILENO, kNever)) {
    const ssize_t size = ::read(STDIN_FILENO, buffer.data(), buffer.size());
    if (size < 0 && (errno == EINTR || errno == EAGAIN)) continue;
    if (!send_piece({buffer.data(), static_cast<size_t>(std::max<ssize_t>(size, 0))})) return;
  }
}

bool ProcessInput::send_piece(std::string_view bytes) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock,
                [&] { return stopping_ || (socket_ && sent_ - acknowledged_ < kUnacknowledgedPieces); });
  if (stopping_) return false;
  at_end_ = bytes.empty();
  json::object frame{{"type", at_end_ ? "close_stdin" : "input"}, {"seq", sent_ + 1}};
  const auto socket = socket_;
  if (!at_end_) ++sent_;
  lock.unlock();
  if (!bytes.empty()) frame["data_base64"] = to_base64(bytes);
  std::ignore = socket->send_text(json::serialize(frame));
  return !bytes.empty();
}

}  // namespace space::cli
