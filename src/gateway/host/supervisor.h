// Starts a sandbox's gateway when its guest first sends something, and again after one has ended. A sandbox
// that sends nothing therefore costs two sockets and a sleeping thread, and no process.
#pragma once

#include <map>
#include <memory>

#include "gateway/host/broker.h"
#include "launcher/launcher.h"

namespace space::gateway {

class Supervisor;

// One machine's way out. Dropping it ends its gateway.
class Exit {
 public:
  Exit(const Exit&) = delete;
  Exit& operator=(const Exit&) = delete;
  ~Exit();

  // Until this is called, what the guest sends waits. Call it once.
  Status serve(const std::string& sandbox_id, std::shared_ptr<Backend> backend);
  Tally tally() const;

 private:
  friend class Supervisor;
  class State;

  Exit(Supervisor& supervisor, std::shared_ptr<State> state)
      : supervisor_(supervisor), state_(std::move(state)) {}

  Supervisor& supervisor_;
  std::shared_ptr<State> state_;
};

// Safe from any thread. It outlives its exits.
class Supervisor {
 public:
  Supervisor(launcher::Launcher& launcher, Services services)
      : launcher_(launcher), services_(std::move(services)) {}

  // Needs no sandbox yet, so a pool of machines can do this ahead of time.
  Result<std::unique_ptr<Exit>> open(const std::string& machine_id);
  // Once this succeeds, nothing that the sandbox's present rules forbid is open.
  Status refresh(const std::string& sandbox_id);

 private:
  friend class Exit;

  launcher::Launcher& launcher_;
  const Services services_;
  std::mutex mutex_;
  std::multimap<std::string, std::shared_ptr<Exit::State>> serving_;
  Tasks tasks_;
};

}  // namespace space::gateway
