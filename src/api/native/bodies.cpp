#include "api/native/bodies.h"

#include "api/native/call.h"

namespace space::api::native {
namespace {

constexpr std::string_view kLifecycle = "auto_lifecycle";

Result<std::optional<sandboxes::IdleAction>> action_named(std::string_view name) {
  if (name == "none") return std::nullopt;
  if (name == "delete") return sandboxes::IdleAction::remove;
  const auto action = enum_from_name<sandboxes::IdleAction>(name);
  if (action && action != sandboxes::IdleAction::remove) return action;
  return invalid_field(kLifecycle, "has an action that is not none, pause, suspend, stop or delete");
}

}  // namespace

Result<protocol::Command> CommandBody::translate() const {
  const std::optional<Duration> limit = TRY(duration_field("timeout", timeout));
  return protocol::Command{.argv = command,
                           .cwd = cwd,
                           .env = env,
                           .user = user,
                           .open_stdin = stdin,
                           .terminal = pty,
                           .timeout = limit};
}

Result<sandboxes::RollingPolicy> RollingBody::translate() const {
  sandboxes::RollingPolicy policy{.enabled = enabled, .after_each_command = after_each_command};
  policy.interval = TRY(duration_field("snapshots.interval", interval)).value_or(policy.interval);
  return policy;
}

Result<sandboxes::Lifecycle> LifecycleBody::translate() const {
  sandboxes::Lifecycle lifecycle{.wake_on = wake.on};
  for (const Stage& stage : stages) {
    const auto named = condition_sets.find(stage.condition_set);
    if (named == condition_sets.end()) {
      return invalid_field(kLifecycle, concat("has no condition set '", stage.condition_set, "'"));
    }
    const ConditionSet& conditions = named->second;
    if (conditions.kind != "inactivity" && conditions.kind != "guest_activity") {
      return invalid_field(kLifecycle, "has a kind that is not inactivity or guest_activity");
    }
    const auto implied =
        stage.condition_set == "command_idle" ? sandboxes::Activity::command : sandboxes::Activity::access;
    const Duration unbounded = conditions.kind == "guest_activity" ? Duration(365 * 24h) : Duration::zero();
    sandboxes::IdleStage translated{.watches = conditions.activity_source.value_or(implied)};
    translated.after = TRY(duration_field(kLifecycle, stage.at)).value_or(Duration::zero());
    translated.busy_guest_extension =
        TRY(duration_field(kLifecycle, conditions.max_guest_idle_extension)).value_or(unbounded);
    const std::optional<sandboxes::IdleAction> action = TRY(action_named(stage.action));
    if (!action) continue;
    translated.action = *action;
    lifecycle.stages.push_back(translated);
  }
  return lifecycle;
}

}  // namespace space::api::native
