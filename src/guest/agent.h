// Serves the host's connections, each on a thread of its own.
#pragma once

#include "base/socket.h"
#include "base/tasks.h"
#include "guest/kept_watches.h"
#include "guest/processes.h"
#include "guest/tracker.h"

namespace space::guest {

// The sockets that a greeting resets. After a restore their peers are gone, and will never say so.
class OpenSockets {
 public:
  void add(const Socket& socket);
  void remove(const Socket& socket);
  void reset_all_but(const Socket* kept);

 private:
  std::mutex mutex_;
  std::set<int> descriptors_;
};

class Agent {
 public:
  explicit Agent(Processes& processes) : processes_(processes) {}
  ~Agent() { sockets_.reset_all_but(nullptr); }

  Status serve(Socket socket);

 private:
  class Conversation;

  Processes& processes_;
  Identity identity_;
  Tracker tracker_;
  KeptWatches watches_;
  OpenSockets sockets_;
  Tasks conversations_;
};

}  // namespace space::guest
