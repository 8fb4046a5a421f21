// E2B's steps as a plan, and a plan's failure in E2B's terms.
#pragma once

#include "templates/build/plan.h"

namespace space::api::e2b {

struct StepBody {
  std::string type;
  std::vector<std::string> args;
  std::optional<std::string> filesHash;
  bool force = false;
};
BOOST_DESCRIBE_STRUCT(StepBody, (), (type, args, filesHash, force))

struct RegistryBody {
  std::string type;
  std::string username;
  std::string password;
  std::string serviceAccountJson;
};
BOOST_DESCRIBE_STRUCT(RegistryBody, (), (type, username, password, serviceAccountJson))

struct StepsBody {
  std::string fromImage;
  std::string fromTemplate;
  std::optional<RegistryBody> fromImageRegistry;
  bool force = false;
  std::vector<StepBody> steps;
  std::string startCmd;
  std::string readyCmd;

  // The template that it starts from, if it does not start from an image.
  std::optional<std::string> parent() const;
};
BOOST_DESCRIBE_STRUCT(StepsBody, (),
                      (fromImage, fromTemplate, fromImageRegistry, force, steps, startCmd, readyCmd))

// `parent_user` is the default user of that template.
Result<templates::BuildPlan> plan_of(const StepsBody& body, const std::string& parent_user);

// {"message", "step"}, by which an SDK points at the line of the user's program.
json::object failure_reason(const Error& error, bool in_steps);

}  // namespace space::api::e2b
