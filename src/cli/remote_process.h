// A command in a sandbox that behaves as a local one: stdin, stdout, stderr, signals and the exit code pass
// through, and a dropped connection is taken up where it broke.
#pragma once

#include <atomic>

#include "cli/api.h"
#include "cli/process_input.h"

namespace space::cli {

// As Docker's: apart from what a command or a shell would give.
inline constexpr int kOwnFailure = 125;

enum class Output : uint8_t { pass_through, as_json };

class RemoteProcess {
 public:
  // Make it before any thread starts: from here on it takes this program's signals. One that cannot be passed
  // on, or that the command ignores for too long, calls `before_exit` and ends this program.
  static Result<std::unique_ptr<RemoteProcess>> prepare(Api& api, std::function<void()> before_exit = {});

  // `command` is the body of POST SB/commands. Gives the exit code.
  Result<int> run(const std::string& sandbox_id, const json::object& command, Output output);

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
  Output output_ = Output::pass_through;
  Stream stream_;
  std::atomic<bool> started_ = false;  // The members above that the signals' thread reads are set by then.
  int attachments_ = 0;
  ProcessInput input_;
  InputThread signal_thread_;
};

}  // namespace space::cli
