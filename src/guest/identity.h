// What makes a restored copy of a machine a sandbox of its own.
#pragma once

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
  // Fails only if the clock, the random generator or the host name cannot be set: never for a full disk.
  Status adopt(const protocol::Greet& greet);
  void set_environment(const protocol::SetEnvironment& request);
  std::shared_ptr<const Defaults> defaults() const;

 private:
  void set_defaults_locked(Defaults defaults);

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
