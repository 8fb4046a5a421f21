#include "cli/terminal.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>

#include <array>
#include <csignal>
#include <iostream>

#include "base/files.h"
#include "base/socket.h"
#include "base/undo.h"
#include "gateway/limits.h"

namespace space::cli {
namespace {

// The process has one terminal.
std::mutex saved_mode_mutex;
std::optional<termios> saved_mode;

}  // namespace

json::object terminal_size() {
  for (const int descriptor : {STDOUT_FILENO, STDIN_FILENO}) {
    winsize size{};
    if (::ioctl(descriptor, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 && size.ws_row > 0) {
      return {{"cols", size.ws_col}, {"rows", size.ws_row}};
    }
  }
  return {{"cols", 80}, {"rows", 24}};
}

RawTerminal::RawTerminal() {
  termios mode{};
  if (::tcgetattr(STDIN_FILENO, &mode) != 0) return;
  const std::scoped_lock lock(saved_mode_mutex);
  saved_mode = mode;
  ::cfmakeraw(&mode);
  ::tcsetattr(STDIN_FILENO, TCSANOW, &mode);
}

void RawTerminal::restore() {
  const std::scoped_lock lock(saved_mode_mutex);
  if (saved_mode) ::tcsetattr(STDIN_FILENO, TCSANOW, &*saved_mode);
  saved_mode.reset();
}

InputThread::InputThread(std::function<void(const Wait&)> work) : stop_(::eventfd(0, EFD_CLOEXEC)) {
  if (!stop_) throw std::system_error(errno, std::generic_category(), "eventfd");
  thread_ = std::jthread(std::move(work), [this](int descriptor, Deadline deadline) {
    std::array<pollfd, 2> watched{
        {{.fd = stop_.get(), .events = POLLIN}, {.fd = descriptor, .events = POLLIN}}};
    while (::poll(watched.data(), watched.size(), poll_timeout(deadline)) < 0 && errno == EINTR) {
    }
    return watched[0].revents == 0;
  });
}

InputThread::~InputThread() {
  ::eventfd_write(stop_.get(), 1);
}

Result<Fd> catch_signals() {
  // A closed stdout, or a terminal that is read from the background, gives an error instead.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGTTIN, SIG_IGN);
  sigset_t caught;
  sigemptyset(&caught);
  for (const int number : {SIGINT, SIGTERM, SIGQUIT, SIGUSR1, SIGUSR2, SIGWINCH}) sigaddset(&caught, number);
  // Under nohup, a hang-up stays ignored.
  struct sigaction hang_up{};
  if (::sigaction(SIGHUP, nullptr, &hang_up) == 0 && hang_up.sa_handler != SIG_IGN)
    sigaddset(&caught, SIGHUP);
  ::pthread_sigmask(SIG_BLOCK, &caught, nullptr);
  return own(::signalfd(-1, &caught, SFD_CLOEXEC | SFD_NONBLOCK), "catch signals");
}

int next_signal(const Fd& signals) {
  signalfd_siginfo info{};
  return ::read(signals.get(), &info, sizeof info) > 0 ? static_cast<int>(info.ssi_signo) : 0;
}

Result<std::string> read_secret_input(std::string_view what) {
  termios shown{};
  if (::tcgetattr(STDIN_FILENO, &shown) < 0)
    return context(read_user_text(STDIN_FILENO, 2 * limits::kSecretBytes), "the ", what);
  termios hidden = shown;
  hidden.c_lflag = (hidden.c_lflag & ~ECHO) | ECHONL;
  TRY(check(::tcsetattr(STDIN_FILENO, TCSAFLUSH, &hidden), "hide what is typed"));
  const Undo show_again([&] { ::tcsetattr(STDIN_FILENO, TCSANOW, &shown); });
  std::cerr << "Enter the " << what << ": ";
  std::string line;
  std::getline(std::cin, line);
  return line;
}

}  // namespace space::cli
