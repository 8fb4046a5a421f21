#include "guest/open_sockets.h"

#include <tuple>

namespace space::guest {

void OpenSockets::add(const Socket& socket) {
  const std::scoped_lock lock(mutex_);
  condemned_by_descriptor_[socket.descriptor()] = false;
}

void OpenSockets::remove(const Socket& socket) {
  const std::scoped_lock lock(mutex_);
  condemned_by_descriptor_.erase(socket.descriptor());
}

void OpenSockets::condemn_all_but(const Socket* kept) {
  const std::scoped_lock lock(mutex_);
  for (auto& [descriptor, condemned] : condemned_by_descriptor_)
    condemned = kept == nullptr || descriptor != kept->descriptor();
}

void OpenSockets::reset_condemned() {
  const std::scoped_lock lock(mutex_);
  for (auto& [descriptor, condemned] : condemned_by_descriptor_) {
    if (!std::exchange(condemned, false)) continue;
    // Connecting to nothing resets a TCP connection and drops what it has queued.
    const sockaddr nowhere{.sa_family = AF_UNSPEC};
    std::ignore = ::connect(descriptor, &nowhere, sizeof nowhere);
    ::shutdown(descriptor, SHUT_RDWR);
  }
}

}  // namespace space::guest
