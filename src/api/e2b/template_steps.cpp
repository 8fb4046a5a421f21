#include "api/e2b/template_steps.h"

#include "api/e2b/replies.h"
#include "templates/build/e2b_base.h"

namespace space::embedded {
std::string_view e2b_prepare_script();
}

namespace space::api::e2b {
namespace {

using templates::BuildStep;
using templates::StepKind;

constexpr std::string_view kStepLabel = "step ";
constexpr size_t kStepLabelBytes = 200;

std::vector<std::string> in_login_shell(const std::string& script) {
  if (script.empty()) return {};
  return {"/bin/bash", "-l", "-c", script};
}

// In a plan, $NAME is replaced and a backslash escapes. In E2B's steps a backslash is text.
std::string with_variables(std::string_view text) {
  std::string out;
  for (const char letter : text) out.append(letter == '\\' ? 2 : 1, letter);
  return out;
}

std::string step_label(size_t number, const StepBody& step) {
  std::vector<std::string> words{step.type};
  for (size_t at = 0; at < step.args.size(); ++at) {
    const bool is_value = step.type == "ENV" && at % 2 == 1;  // It may be a secret.
    const bool is_user = step.type == "RUN" && at > 0;
    if (!is_value && !is_user && !step.args[at].empty()) words.push_back(step.args[at]);
  }
  return concat(kStepLabel, number, ": ", to_valid_utf8(join(words, " ").substr(0, kStepLabelBytes)));
}

// The SDK has applied the wildcards already, and sends what matched under its whole path.
Result<BuildStep> copy_step_of(const StepBody& body, const std::string& current_user) {
  std::vector<std::string> args = body.args;
  if (args.size() < 2 || !body.filesHash)
    return fail(Code::invalid, "needs a source, a destination and filesHash");
  args.resize(4);
  BuildStep step{.kind = StepKind::copy, .path = with_variables(args[1]), .upload = body.filesHash};
  std::string source = args[0];
  // As in "target/*.jar" to "app.jar". With any other destination, the matches keep their folders below it.
  const fs::path extension = fs::path(source).extension();
  const bool renames =
      !extension.empty() && extension == fs::path(args[1]).extension() && !source.contains('{');
  if (const size_t wildcard = source.find_first_of("*?[{"); wildcard != std::string::npos && !renames) {
    const size_t slash = source.rfind('/', wildcard);
    source = slash == std::string::npos ? "." : source.substr(0, slash);
    if (!step.path.ends_with('/')) step.path += '/';
  }
  step.sources = {templates::escape_variables(source)};
  step.owner = with_variables(args[2].empty() ? current_user : args[2]);
  if (!args[3].empty()) {
    step.mode = parse_integer<uint32_t>(args[3], 8);
    if (!step.mode) return fail(Code::invalid, "has a mode that is not octal");
  }
  return step;
}

Result<BuildStep> step_of(const StepBody& body, std::string& current_user) {
  const std::vector<std::string>& args = body.args;
  if (body.type == "COPY" || body.type == "ADD") return copy_step_of(body, current_user);
  if (args.empty() || args[0].empty()) return fail(Code::invalid, "needs arguments");
  if (body.type == "RUN") {
    return BuildStep{.kind = StepKind::run,
                     .command = in_login_shell(args[0]),
                     .user = args.size() > 1 ? with_variables(args[1]) : ""};
  }
  if (body.type == "WORKDIR") return BuildStep{.kind = StepKind::workdir, .path = with_variables(args[0])};
  if (body.type == "USER") {
    current_user = args[0];
    return BuildStep{.kind = StepKind::user, .user = with_variables(args[0]), .create = true};
  }
  if (body.type != "ENV" && body.type != "ARG") return fail(Code::invalid, "is of no known type");
  if (args.size() % 2 != 0) return fail(Code::invalid, "needs a value for each name");
  BuildStep step{.kind = StepKind::env};
  for (size_t at = 0; at < args.size(); at += 2) step.variables[args[at]] = with_variables(args[at + 1]);
  return step;
}

// Gives an image what E2B's SDKs take for granted.
std::vector<BuildStep> preparing_steps() {
  return {{.kind = StepKind::run,
           .label = "prepare the image",
           .command = {"/bin/sh", "-c", std::string(embedded::e2b_prepare_script())},
           .user = "0:0"},
          {.kind = StepKind::user, .label = "add the default user", .user = "user", .create = true},
          {.kind = StepKind::workdir, .label = "start in the user's home", .path = "~"}};
}

Result<templates::RegistryLogin> login_of(const RegistryBody& registry) {
  if (registry.type == "aws")
    return not_offered(
        "logins with AWS keys (give the user AWS and the password from `aws ecr get-login-password`)");
  if (registry.type == "gcp")
    return templates::RegistryLogin{.username = "_json_key", .password = registry.serviceAccountJson};
  if (registry.type != "registry") return invalid_field("fromImageRegistry", "is of no known type");
  return templates::RegistryLogin{.username = registry.username, .password = registry.password};
}

// E2B's own tests hold a server to these words.
std::string in_e2b_words(const Error& error, std::string_view label) {
  constexpr std::string_view kRun = ": RUN ";
  constexpr std::string_view kNoUser = "the sandbox has no user ";
  const size_t command = label.find(kRun);
  const size_t user = error.message.find(kNoUser, label.size());
  if (command == std::string_view::npos || user == std::string::npos) return error.message;
  return concat(
      "failed to run command '", label.substr(command + kRun.size()),
      "': command failed: unauthenticated: invalid username: ", error.message.substr(user + kNoUser.size()));
}

}  // namespace

std::optional<std::string> StepsBody::parent() const {
  if (!fromTemplate.empty()) return fromTemplate;
  if (templates::is_e2b_base_image(fromImage)) return "base";
  return std::nullopt;
}

Result<templates::BuildPlan> plan_of(const StepsBody& body, const std::string& parent_user) {
  if (body.fromImage.empty() == body.fromTemplate.empty())
    return invalid_field("fromImage", "or else fromTemplate must be given");
  templates::BuildPlan plan{.no_cache = body.force};
  templates::BuildStage& stage = plan.stages.emplace_back();
  const std::optional<std::string> parent = body.parent();
  stage.from = {.kind = parent ? templates::BaseKind::template_name : templates::BaseKind::image,
                .reference = parent.value_or(body.fromImage),
                .label = concat("FROM ", parent.value_or(body.fromImage))};
  if (!parent) stage.steps = preparing_steps();
  std::string current_user = parent ? parent_user : "user";
  for (size_t index = 0; index < body.steps.size(); ++index) {
    const std::string label = step_label(index + 1, body.steps[index]);
    BuildStep step = TRY(context(step_of(body.steps[index], current_user), label));
    step.label = label;
    step.force = body.steps[index].force;
    stage.steps.push_back(std::move(step));
  }
  if (body.fromImageRegistry) plan.logins.push_back(TRY(login_of(*body.fromImageRegistry)));
  if (!body.startCmd.empty() || !body.readyCmd.empty())
    plan.startup = {.command = in_login_shell(body.startCmd), .ready_check = in_login_shell(body.readyCmd)};
  return plan;
}

json::object failure_reason(const Error& error, bool in_steps) {
  const std::string_view label = detail_of(error, "label");
  std::string step = in_steps ? "base" : "finalize";
  if (label.starts_with(kStepLabel))
    step = label.substr(kStepLabel.size(), label.find(':') - kStepLabel.size());
  return {{"message", to_json(in_e2b_words(error, label))}, {"step", step}};
}

}  // namespace space::api::e2b
