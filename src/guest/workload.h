// The cgroup that commands run in. Its limits leave the agent memory, processes and CPU time of its own.
// The agent stays in the root cgroup, where a container engine can add its own beside this one.
#pragma once

#include "base/clock.h"
#include "base/fd.h"
#include "protocol/messages.h"

namespace space::guest {

class Workload {
 public:
  // With no cgroup, as outside a guest.
  Workload() = default;
  static Result<Workload> create();

  const Fd& cgroup() const { return cgroup_; }

  // Reports EPOLLPRI when note_memory_events() has something to note.
  const Fd& memory_events() const { return memory_events_; }
  void note_memory_events();
  // Whether the kernel has just killed for want of memory, and not before `since`.
  bool just_ran_out_of_memory(Deadline since);

  // All but the figures about commands.
  static Result<protocol::Usage> usage();

 private:
  Fd cgroup_;
  Fd memory_events_;
  uint64_t kills_ = 0;
  Deadline last_kill_ = Deadline::min();
};

}  // namespace space::guest
