// The cgroup that commands run in. Its limits leave the agent memory, processes and CPU time of its own.
// The agent stays in the root cgroup, where a container engine can add its own beside this one.
#pragma once

#include <atomic>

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

  // gVisor kills nothing by itself, so the host asks for this, always on the same thread.
  void free_memory(uint64_t bytes);

  // All but the figures about commands.
  static Result<protocol::Usage> usage();
  static Result<protocol::WorkMark> mark();

 private:
  Fd cgroup_;
  Fd memory_events_;
  uint64_t kills_ = 0;
  uint64_t shortage_at_kill_ = 0;
  alignas(std::atomic_ref<Deadline>::required_alignment) Deadline last_kill_ = Deadline::min();
};

}  // namespace space::guest
