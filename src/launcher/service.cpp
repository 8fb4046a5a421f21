#include "launcher/service.h"

#include <sys/prctl.h>

#include <csignal>

#include "base/json.h"
#include "base/log.h"

namespace space::launcher {
namespace {

void detach_from_server(int requests, int launcher_lock) {
  ::prctl(PR_SET_NAME, "space-launcher");
  // Keepers fall to this process when their workers end, and are reaped at once.
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  // A server that is told to stop still needs its launcher, though its group or its whole service was told.
  ::setsid();
  for (const int number : {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGPWR, SIGPIPE})
    std::ignore = std::signal(number, SIG_IGN);
  sigset_t none;
  sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
  std::ignore = ::chdir("/");
  close_all_except({STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, requests, launcher_lock});
}

void answer(const Machines& machines, Packet packet, int requests) {
  if (packet.descriptors.empty()) return;
  const Fd reply = std::move(packet.descriptors.front());
  packet.descriptors.erase(packet.descriptors.begin());
  // A caller that has stopped waiting needs no reply.
  const auto respond = [&](const Result<Descriptors>& result) {
    std::ignore = send_reply(reply.get(), result);
  };

  const Result<Request> request = decode_json<Request>(packet.text);
  if (!request) return respond(Failure(request.error()));
  if (request->verb == Verb::agent_socket || request->verb == Verb::attach) {
    return respond(machines.perform(*request, {}));
  }

  const pid_t launcher = ::getpid();
  const pid_t worker = ::fork();
  if (worker < 0) respond(fail_errno("start a worker"));
  if (worker != 0) return;
  ::close(requests);
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() == launcher) respond(machines.perform(*request, std::move(packet.descriptors)));
  ::_exit(0);
}

}  // namespace

void serve(const Machines& machines, int requests, int launcher_lock) {
  detach_from_server(requests, launcher_lock);
  while (true) {
    Result<Packet> packet = receive_packet(requests, kNever);
    if (packet) {
      answer(machines, std::move(*packet), requests);
    } else if (packet.error().code == Code::unavailable) {
      break;
    } else {
      log::warning("the launcher dropped a request: ", packet.error().message);
    }
  }
  machines.cgroups().close();
  ::_exit(0);
}

}  // namespace space::launcher
