// What the commands that build or import a template share.
#pragma once

#include "cli/api.h"
#include "cli/command.h"
#include "templates/build/plan.h"

namespace space::cli {

// What the options ask of every build of one command.
class BuildOptions {
 public:
  // -t, --alias, --description, --shared, the size, the startup, the network, the login and --no-cache.
  static std::vector<Option> options();
  static Result<BuildOptions> from(const Arguments& arguments);

  // The body for run_build. `names` are NAME[:TAG] as -t takes them, all of one template.
  Result<json::object> body(const std::vector<std::string>& names, templates::BuildPlan plan) const;

 private:
  json::object target_;
  std::optional<std::string> start_;
  std::optional<std::string> ready_;
  std::optional<uint32_t> ready_seconds_;
  std::optional<templates::RegistryLogin> login_;
  bool no_cache_ = false;
};

// The first to read it would leave the others nothing.
Status check_stdin_has_one_reader(const Arguments& arguments);

// Uploads a tar archive, plain or compressed, unless the server has one under that hash.
Status upload_archive(Api& api, const std::string& hash,
                      const std::function<Status(const ByteSink&)>& produce);

// Posts `body` to /v1/template-builds, gives `show` each line of the log, and gives the build once it is
// ready, or else its error. SIGINT and SIGTERM cancel it. Several threads may each run one, with an Api each.
Result<json::object> run_build(Api& api, const json::object& body,
                               const std::function<void(std::string_view)>& show);
// The same for one that has been started.
Result<json::object> follow_build(Api& api, const std::string& id,
                                  const std::function<void(std::string_view)>& show);
// Whether one of those signals has come.
bool builds_are_cancelled();

CommandSpec template_import_command();

CommandSpec template_build_command();
// `space admin template`, whose builds are for all tenants.
CommandSpec admin_template_command();

}  // namespace space::cli
