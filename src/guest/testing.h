// An agent outside any VM, for the unit tests. They must never greet it: that sets the machine's clock.
#pragma once

#include "base/testing.h"
#include "guest/agent.h"
#include "protocol/agent_client.h"

namespace space::guest {

inline Deadline soon() {
  return after(60s);
}

struct AgentTest : ::testing::Test {
  // Gives the call once its first reply has come.
  template <typename Request>
  Result<protocol::AgentClient::Dialogue> open(const Request& request) {
    protocol::AgentClient::Dialogue call = TRY(client.begin(request));
    TRY(call.channel().receive(soon()));
    return call;
  }

  const testing::TempFolder temporary;
  const fs::path& folder = temporary.path();
  const std::string me = concat(::geteuid(), ':', ::getegid());
  Workload workload;
  std::unique_ptr<Processes> processes = testing::must(Processes::create(workload));
  Agent agent{*processes};
  protocol::AgentClient client{[this](Deadline) -> Result<Socket> {
    auto [near, far] = testing::must(Socket::pair());
    TRY(agent.serve(std::move(far)));
    return std::move(near);
  }};
};

}  // namespace space::guest
