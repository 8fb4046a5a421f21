// The sockets that a greeting resets. After a restore their peers are gone, and will never say so.
#pragma once

#include <map>
#include <mutex>

#include "base/socket.h"

namespace space::guest {

class OpenSockets {
 public:
  void add(const Socket& socket);
  void remove(const Socket& socket);
  // In two steps, so that a greeting is answered between them and spares the sockets that come after it.
  void condemn_all_but(const Socket* kept);
  void reset_condemned();

 private:
  std::mutex mutex_;
  std::map<int, bool> condemned_by_descriptor_;
};

}  // namespace space::guest
