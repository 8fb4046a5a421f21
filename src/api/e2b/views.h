// A sandbox as E2B describes one.
#pragma once

#include "api/e2b/routes.h"

namespace space::api::e2b {

// Clients turn features on by it, and none asks for more.
inline constexpr std::string_view kEnvdVersion = "0.6.13";

// E2B knows only running and paused. One that is in neither list does not exist for it.
inline const std::vector<node::State> kRunningStates{node::State::running, node::State::starting,
                                                     node::State::resuming, node::State::restoring};
inline const std::vector<node::State> kPausedStates{
    node::State::pausing,  node::State::paused,  node::State::suspending, node::State::suspended,
    node::State::stopping, node::State::stopped, node::State::failed};

// The one in the path, unless it is being deleted.
Result<node::SandboxPtr> existing_sandbox(const Call& call);

// With its tokens.
Result<json::object> connection_view(const Call& call, const node::SandboxRecord& sandbox);
json::object listed_view(const node::SandboxRecord& sandbox);
json::object detailed_view(const Call& call, const node::SandboxRecord& sandbox);

}  // namespace space::api::e2b
