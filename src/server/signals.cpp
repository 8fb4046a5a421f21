#include "server/signals.h"

#include <poll.h>
#include <sys/signalfd.h>

#include <array>
#include <csignal>

namespace space::server {

Result<Fd> catch_stop_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGTERM, SIGINT, SIGPWR}) sigaddset(&signals, number);
  TRY(check(::sigprocmask(SIG_BLOCK, &signals, nullptr), "block signals"));
  (void)std::signal(SIGPIPE, SIG_IGN);
  (void)std::signal(SIGHUP, SIG_IGN);
  return own(::signalfd(-1, &signals, SFD_CLOEXEC), "signalfd");
}

std::optional<int> await_stop_signal(int signals, int other) {
  std::array<pollfd, 2> watched{{{signals, POLLIN, 0}, {other, POLLIN, 0}}};
  while (::poll(watched.data(), watched.size(), -1) < 0) {
  }
  signalfd_siginfo caught{};
  if (watched[0].revents == 0 || ::read(signals, &caught, sizeof caught) < 0) return std::nullopt;
  return static_cast<int>(caught.ssi_signo);
}

}  // namespace space::server
