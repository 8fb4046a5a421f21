// The parts of request bodies that several routes share.
#pragma once

#include "sandboxes/state/record.h"

namespace space::api::native {

struct CommandBody {
  std::vector<std::string> command;
  std::string cwd;
  protocol::Environment env;
  std::string user;
  bool stdin = false;
  std::optional<protocol::TerminalSize> pty;
  std::optional<std::string> timeout;

  Result<protocol::Command> translate() const;
};
BOOST_DESCRIBE_STRUCT(CommandBody, (), (command, cwd, env, user, stdin, pty, timeout))

struct RollingBody {
  bool enabled = true;
  std::optional<std::string> interval;
  bool after_each_command = false;

  Result<sandboxes::RollingPolicy> translate() const;
};
BOOST_DESCRIBE_STRUCT(RollingBody, (), (enabled, interval, after_each_command))

// SPACE's `auto_lifecycle`.
struct LifecycleBody {
  struct Wake {
    std::vector<sandboxes::Activity> on;
    BOOST_DESCRIBE_CLASS(Wake, (), (on), (), ())
  };
  struct ConditionSet {
    std::string kind;
    std::optional<sandboxes::Activity> activity_source;
    std::optional<std::string> max_guest_idle_extension;
    BOOST_DESCRIBE_CLASS(ConditionSet, (), (kind, activity_source, max_guest_idle_extension), (), ())
  };
  struct Stage {
    std::string condition_set;
    std::string at;
    std::string action;
    BOOST_DESCRIBE_CLASS(Stage, (), (condition_set, at, action), (), ())
  };

  Wake wake;
  std::map<std::string, ConditionSet> condition_sets;
  std::vector<Stage> stages;

  Result<sandboxes::Lifecycle> translate() const;
};
BOOST_DESCRIBE_STRUCT(LifecycleBody, (), (wake, condition_sets, stages))

}  // namespace space::api::native
