// What makes a restored copy of a machine a sandbox of its own.
#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>

#include "guest/trust.h"
#include "protocol/messages.h"

namespace space::guest {

struct Defaults {
  std::string user = "root";
  std::string cwd;
  protocol::Environment env;
};

class Identity {
 public:
  // Calls `answer` before it writes any file, so that the host goes on meanwhile. Fails only before that, if
  // the clock, the random generator or the host name cannot be set: never for a full disk.
  Status adopt(const protocol::Greet& greet, const std::function<void()>& answer);
  // Returns once a greeting that has been answered has had all of its effects.
  Status await_adoption() const;
  void set_environment(const protocol::SetEnvironment& request);
  std::shared_ptr<const Defaults> defaults() const;

 private:
  void set_defaults_locked(Defaults defaults);
  void note_adopting(bool is_adopting);

  mutable std::mutex adopting_mutex_;
  mutable std::condition_variable adopted_;
  bool is_adopting_ = false;

  mutable std::mutex mutex_;
  std::shared_ptr<const Defaults> defaults_ = std::make_shared<Defaults>();
  uint64_t clone_count_ = 0;
  std::string hostname_;
  Trust trust_;
};

Status set_clock(Timestamp time);

// The text of /etc/hosts, with `hostname` in place of the sandbox's earlier name. Other lines stay.
std::string hosts_naming(std::string_view hosts, std::string_view hostname);

}  // namespace space::guest
