#include "launcher/service.h"

#include <sys/prctl.h>

#include <csignal>

#include "base/json.h"
#include "base/log.h"

namespace space::launcher {
namespace {

// Spare networks are made once nothing has been asked for this long.
constexpr Duration kIdleTime = 400ms;

void detach_from_server(const Jails& machines, int requests, int launcher_lock) {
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
  const auto [in, out] = machines.networks().descriptors();
  close_all_except({STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, requests, launcher_lock, in, out});
}

// Does the work in a process that ends with this one.
Status start_worker(int requests, const std::function<void()>& work) {
  const pid_t launcher = ::getpid();
  const pid_t worker = ::fork();
  if (worker != 0) return check(worker, "start a worker");
  ::close(requests);
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() == launcher) work();
  ::_exit(0);
}

void answer(const Jails& machines, TimerThreads& timers, Packet packet, int requests) {
  if (packet.descriptors.empty()) return;
  const Fd reply = std::move(packet.descriptors.front());
  packet.descriptors.erase(packet.descriptors.begin());
  // A caller that has stopped waiting needs no reply.
  const auto respond = [&](const Result<Descriptors>& result) {
    std::ignore = send_reply(reply.get(), result);
  };

  const Result<Errand> request = decode_json<Errand>(packet.text);
  if (!request) return respond(Failure(request.error()));
  if (request->verb == ErrandKind::agent_socket || request->verb == ErrandKind::attach) {
    return respond(machines.perform(*request, {}));
  }
  if (request->verb == ErrandKind::confine_timer_thread) {
    timers.add(request->machine_id);
    return respond(Descriptors());
  }

  const Status started =
      start_worker(requests, [&] { respond(machines.perform(*request, std::move(packet.descriptors))); });
  if (!started) respond(Failure(started.error()));
}

}  // namespace

void serve(const Jails& machines, int requests, int launcher_lock) {
  detach_from_server(machines, requests, launcher_lock);
  const SpareNetworks& spares = machines.networks();
  TimerThreads timers = machines.new_timer_threads();
  for (Deadline idle = after(kIdleTime);;) {
    timers.look_if_due([&](const auto& work) { return start_worker(requests, work).has_value(); });
    Result<Packet> packet = receive_packet(requests, std::min(idle, timers.next_look()));
    if (packet) {
      answer(machines, timers, std::move(*packet), requests);
      idle = after(kIdleTime);
    } else if (packet.error().code == Code::timed_out) {
      if (Steady::now() < idle) continue;
      // What goes wrong here is reported to the next start that has to make its own.
      idle = !spares.is_full() && spares.add_one() ? after(1ms) : kNever;
    } else if (packet.error().code == Code::unavailable) {
      break;
    } else {
      log::warning("the launcher dropped a request: ", packet.error().message);
    }
  }
  timers.confine(TimerThreads::Which::all);
  machines.cgroups().close();
  ::_exit(0);
}

}  // namespace space::launcher
