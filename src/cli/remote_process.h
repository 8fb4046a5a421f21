// A command in a sandbox that behaves as a local one: stdin, stdout, stderr, signals and the exit code pass
// through, and a dropped connection is taken up where it broke.
#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>

#include "cli/api.h"
#include "cli/terminal.h"
#include "http/websocket.h"

namespace space::cli {

// Sends stdin to a command, over whichever connection it has at the time. Only a few pieces are ever
// unacknowledged, so a command that does not read holds back the sender. Safe from any thread.
class ProcessInput {
 public:
  ~ProcessInput();

  void read_stdin();
  void stop();

  void connect(std::shared_ptr<http::WebSocket> socket);
  // Whether all that was sent is known to have arrived.
  bool disconnect();
  void acknowledge(int64_t sequence);

  // Lost if there is no connection.
  void send(const json::object& frame);

 private:
  void pump(const InputThread::Wait& wait);
  // Whether to go on.
  bool send_piece(std::string_view bytes);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::shared_ptr<http::WebSocket> socket_;
  int64_t sent_ = 0;
  int64_t acknowledged_ = 0;
  bool at_end_ = false;
  bool stopping_ = false;
  std::optional<InputThread> thread_;
};

// As Docker's: apart from what a command or a shell would give.
inline constexpr int kOwnFailure = 125;

enum class Printing : uint8_t { pass_through, as_json };

class RemoteProcess {
 public:
  // Make it before any thread starts: from here on it takes this program's signals. One that cannot be passed
  // on, or that the command ignores for too long, calls `before_exit` and ends this program.
  static Result<std::unique_ptr<RemoteProcess>> prepare(Api& api, std::function<void()> before_exit = {});

  // `command` is the body of POST SB/commands. Gives the exit code.
  Result<int> run(const std::string& sandbox_id, const json::object& command, Printing output);

  RemoteProcess(Api& api, Api signal_api, Fd signals, std::function<void()> before_exit);

 private:
  struct Stream {
    json::value exit;  // The process_exited event.
    int64_t last_sequence = 0;
    std::map<std::string, std::string> captured;
    bool truncated = false;
    Status written;
  };

  // Succeeds once the command has ended or its output has nowhere to go.
  Status follow(const json::value& attach);
  Status take_event(const json::value& event);
  Status take_error(const json::value& event);
  Status take_output(const std::string& name, const json::value& event);
  // Attaches again for as long as that can help.
  Status resume(Error cause);
  Result<int> report();

  void watch_signals(const InputThread::Wait& wait);
  Status send_signal(Api& api, int number);
  [[noreturn]] void give_up(int signal_number);

  Api& api_;
  Api signal_api_;
  Fd signals_;
  std::function<void()> before_exit_;
  std::string sandbox_path_;
  std::string process_id_;
  bool has_terminal_ = false;
  Printing output_ = Printing::pass_through;
  Stream stream_;
  std::atomic<bool> started_ = false;  // The members above that the signals' thread reads are set by then.
  int attachments_ = 0;
  ProcessInput input_;
  InputThread signal_thread_;
};

}  // namespace space::cli
