#include <malloc.h>
#include <pthread.h>

#include "guest/agent.h"
#include "guest/boot.h"
#include "guest/console.h"
#include "guest/links.h"

namespace space::guest {
namespace {

// One heap and small stacks keep the agent, and so every snapshot, small.
void economise() {
  ::mallopt(M_ARENA_MAX, 1);
  pthread_attr_t attributes;
  ::pthread_attr_init(&attributes);
  ::pthread_attr_setstacksize(&attributes, kMiB);
  ::pthread_setattr_default_np(&attributes);
}

Status run() {
  if (::getpid() != 1) return fail(Code::invalid, "this program is the first process of a sandbox");
  economise();
  TRY(boot());
  Workload workload = TRY(Workload::create());
  const std::unique_ptr<Processes> processes = TRY(Processes::create(workload));
  Agent agent(*processes);
  const Listener listener = TRY(set_up_links());
  agent.serve_for_ever(listener);
}

}  // namespace
}  // namespace space::guest

int main() {
  space::guest::report(space::guest::run());
  return 1;
}
