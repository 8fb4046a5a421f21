#include <malloc.h>
#include <pthread.h>

#include "guest/agent.h"
#include "guest/boot.h"
#include "guest/console.h"
#include "guest/kernel.h"
#include "guest/links.h"
#include "protocol/multiplexer.h"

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

// Under gVisor its arguments are "gvisor" and the number of processors. Linux passes on words of its own.
Status run(const std::vector<std::string_view>& arguments) {
  if (::getpid() != 1) return fail(Code::invalid, "this program is the first process of a sandbox");
  economise();
  is_on_gvisor = arguments.size() == 2 && arguments[0] == "gvisor";
  TRY(boot(is_on_gvisor ? parse_integer<size_t>(arguments[1]).value_or(1) : 0));
  Workload workload = TRY(Workload::create());
  const std::unique_ptr<Processes> processes = TRY(Processes::create(workload));
  Agent agent(*processes);
  if (is_on_gvisor) {
    name_resolver();
    return protocol::Multiplexer::run_guest(
        protocol::kGuestLinkDescriptor,
        {.serve = [&](Socket socket) { report(agent.serve(std::move(socket))); },
         .free_memory = [&](uint64_t bytes) { workload.free_memory(bytes); }});
  }
  const Listener listener = TRY(set_up_links());
  agent.serve_for_ever(listener);
}

}  // namespace
}  // namespace space::guest

int main(int argc, char** argv) {
  space::guest::report(space::guest::run({argv + 1, argv + argc}));
  return 1;
}
