#include "http/server.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <set>

#include "base/limits.h"
#include "base/log.h"
#include "base/tasks.h"
#include "http/exchange.h"

namespace space::http {
namespace {

// Past the limit, this many are told why; any more are just closed.
constexpr size_t kRefusalsAtOnce = 64;
constexpr Duration kAcceptRetryTime = 100ms;

// A client that vanishes without a word is noticed in about two minutes.
void probe_when_idle(const Socket& socket) {
  const auto set = [&](int level, int option, int value) {
    ::setsockopt(socket.descriptor(), level, option, &value, sizeof value);
  };
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, 60);
  set(IPPROTO_TCP, TCP_KEEPINTVL, 15);
  set(IPPROTO_TCP, TCP_KEEPCNT, 4);
}

}  // namespace

class Server::State {
 public:
  State(Listener listener, Handler& handler) : listener_(std::move(listener)), handler_(handler) {}

  void stop() {
    const std::scoped_lock lock(mutex_);
    stopped_ = true;
    listener_.stop();
    for (const auto& socket : sockets_) socket->abort();
  }

 private:
  void accept_all() {
    bool was_failing = false;
    while (true) {
      Result<Socket> socket = listener_.accept();
      const Status admitted = socket ? admit(std::move(*socket)) : Failure(socket.error());
      if (stopped_) return;
      // Descriptors and threads come back as other connections end.
      if (!std::exchange(was_failing, !admitted)) log::if_failed(admitted, "take a connection");
      if (!admitted) std::this_thread::sleep_for(kAcceptRetryTime);
    }
  }

  Status admit(Socket accepted) {
    probe_when_idle(accepted);
    const auto socket = std::make_shared<Socket>(std::move(accepted));
    const std::scoped_lock lock(mutex_);
    if (stopped_ || sockets_.size() >= limits::kConnectionsPerListener + kRefusalsAtOnce) return {};
    const bool has_room = sockets_.size() < limits::kConnectionsPerListener;
    TRY(tasks_.spawn([this, socket, has_room] {
      serve(*socket, has_room);
      const std::scoped_lock ending(mutex_);
      sockets_.erase(socket);
    }));
    sockets_.insert(socket);
    return {};
  }

  void serve(Socket& socket, bool has_room) {
    try {
      if (has_room) {
        serve_connection(socket, handler_);
      } else {
        refuse_connection(socket, handler_, {.code = Code::no_capacity, .message = "too many connections"});
      }
    } catch (const std::exception& error) {
      log::error("a connection failed: ", error.what());
    }
  }

  Listener listener_;
  Handler& handler_;
  std::mutex mutex_;
  std::set<std::shared_ptr<Socket>> sockets_;
  std::atomic<bool> stopped_ = false;
  Tasks tasks_;
  std::jthread acceptor_{[this] { accept_all(); }};
};

Server::Server(Listener listener, Handler& handler)
    : state_(std::make_unique<State>(std::move(listener), handler)) {}

Server::~Server() {
  stop();
}

void Server::stop() {
  state_->stop();
}

}  // namespace space::http
