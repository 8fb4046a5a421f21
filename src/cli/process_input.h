#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>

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

}  // namespace space::cli
