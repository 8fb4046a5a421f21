#include "http/server.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <set>

#include "base/limits.h"
#include "base/log.h"
#include "base/tasks.h"
#include "http/exchange.h"
#include "http/wire.h"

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

Result<bool> opens_with_tls(const Socket& socket) {
  constexpr char kHandshakeRecord = 22;
  TRY(wait_for(socket.descriptor(), POLLIN, after(limits::kHeaderTime)));
  char first = 0;
  return ::recv(socket.descriptor(), &first, 1, MSG_PEEK | MSG_DONTWAIT) == 1 && first == kHandshakeRecord;
}

}  // namespace

class Server::State {
 public:
  State(Listener listener, Handler& handler, std::optional<ServerTls> tls)
      : listener_(std::move(listener)), handler_(handler), tls_(std::move(tls)) {}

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

  Status serve_plain_or_secure(Socket& socket) {
    if (tls_ && TRY(opens_with_tls(socket))) {
      const auto secure = TRY(TlsStream::accept(std::make_unique<BufferedStream>(socket), tls_->context,
                                                {"http/1.1"}, after(limits::kHeaderTime)));
      serve_connection(*secure, handler_);
    } else if (tls_ && tls_->required) {
      refuse_connection(socket, handler_, {.code = Code::invalid, .message = "this port takes only https"});
    } else {
      serve_connection(socket, handler_);
    }
    return {};
  }

  void serve(Socket& socket, bool has_room) {
    try {
      if (has_room) {
        std::ignore = serve_plain_or_secure(socket);  // A client that fails to begin is its own affair.
      } else {
        refuse_connection(socket, handler_, {.code = Code::no_capacity, .message = "too many connections"});
      }
    } catch (const std::exception& error) {
      log::error("a connection failed: ", error.what());
    }
  }

  Listener listener_;
  Handler& handler_;
  const std::optional<ServerTls> tls_;
  std::mutex mutex_;
  std::set<std::shared_ptr<Socket>> sockets_;
  std::atomic<bool> stopped_ = false;
  Tasks tasks_;
  std::jthread acceptor_{[this] { accept_all(); }};
};

Server::Server(Listener listener, Handler& handler, std::optional<ServerTls> tls)
    : state_(std::make_unique<State>(std::move(listener), handler, std::move(tls))) {}

Server::~Server() {
  stop();
}

void Server::stop() {
  state_->stop();
}

}  // namespace space::http
