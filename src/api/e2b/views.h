// A sandbox as E2B describes one.
#pragma once

#include "api/e2b/routes.h"

namespace space::api::e2b {

// Clients turn features on by it, and none asks for more.
inline constexpr std::string_view kEnvdVersion = "0.6.13";

// E2B knows only running and paused. One that is in neither list does not exist for it.
inline const std::vector<sandboxes::State> kRunningStates{
    sandboxes::State::running, sandboxes::State::starting, sandboxes::State::resuming,
    sandboxes::State::restoring};
inline const std::vector<sandboxes::State> kPausedStates{
    sandboxes::State::pausing,   sandboxes::State::paused,   sandboxes::State::suspending,
    sandboxes::State::suspended, sandboxes::State::stopping, sandboxes::State::stopped,
    sandboxes::State::failed};

// The one in the path, unless it is being deleted.
Result<sandboxes::SandboxPtr> existing_sandbox(const Call& call);

// With its tokens.
Result<json::object> connection_view(const Call& call, const sandboxes::SandboxRecord& sandbox);
json::object listed_view(const sandboxes::SandboxRecord& sandbox);
json::object detailed_view(const Call& call, const sandboxes::SandboxRecord& sandbox);

}  // namespace space::api::e2b
