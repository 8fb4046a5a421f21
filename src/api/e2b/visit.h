// What the routes of E2B's agent are written against. They take a sandbox's token, and no API key.
#pragma once

#include "http/router.h"
#include "http/server.h"
#include "sandboxes/guest/process_stream.h"

namespace space::api::e2b {

// Clients choose their exception by these words.
inline constexpr std::string_view kSandboxIsGone = "The sandbox was not found";
inline constexpr std::string_view kPortIsClosed = "The sandbox is running but port is not open";

// One request that has been found to be for a sandbox, and may be.
struct Visit {
  http::Exchange& exchange;
  sandboxes::SandboxPtr sandbox;
  std::string user;  // Empty for the default one.

  // As on E2B, the user gives the home and owns what is made, but may touch any file.
  protocol::Actor actor() const { return {.user = user, .with_root_rights = true}; }
  // An empty one is the template's working folder.
  Result<std::string> path(const std::string& given) const;
  // Whether a failure comes from the sandbox's being asleep or dead.
  bool finds_it_gone(const Error& error) const;
};

using AgentEndpoint = std::function<Status(Visit&)>;
using AgentRoutes = http::Router<AgentEndpoint>;

// Each is in the file of its name.
void add_file_transfers(AgentRoutes& routes);
void add_filesystem_service(AgentRoutes& routes);
void add_process_service(AgentRoutes& routes);

}  // namespace space::api::e2b
