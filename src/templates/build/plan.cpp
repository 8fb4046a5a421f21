#include "templates/build/plan.h"

#include "templates/limits.h"

namespace space::templates {
namespace {

Status check_words(std::string_view what, const std::vector<std::string>& words) {
  const std::string all = join(words, "");
  if (words.size() > limits::kArguments || all.size() > limits::kArgumentBytes) {
    return fail(Code::invalid, what, " is limited to ", limits::kArguments, " words and ",
                limits::kArgumentBytes, " bytes");
  }
  if (all.contains('\0')) return fail(Code::invalid, what, " cannot hold a NUL byte");
  return {};
}

Status check_copy(const BuildStep& step, size_t stage) {
  const std::array places{step.upload.has_value(), step.stage.has_value(), step.content.has_value()};
  if (std::ranges::count(places, true) != 1)
    return fail(Code::invalid, "it needs exactly one of upload, stage and content");
  if (step.stage && *step.stage >= stage)
    return fail(Code::invalid, "it can only copy from an earlier stage");
  if (step.sources.empty() || step.sources.size() > (step.content ? 1 : limits::kCopySources))
    return fail(Code::invalid, "it needs from 1 to ", step.content ? 1 : limits::kCopySources, " sources");
  if (step.path.empty()) return fail(Code::invalid, "it needs a path");
  if (step.mode.value_or(0) > 07777) return fail(Code::invalid, "its mode is above 07777");
  return check_words("the list of sources", step.sources);
}

Status check_step(const BuildStep& step, size_t stage) {
  TRY(check_words("a step", {step.user, step.path, step.owner}));
  switch (step.kind) {
    case StepKind::run:
      if (step.command.empty() || step.command[0].empty()) return fail(Code::invalid, "it needs a command");
      if (step.caches.size() > limits::kStepCaches)
        return fail(Code::invalid, "a step is limited to ", limits::kStepCaches, " caches");
      for (const auto& [path, id] : step.caches) TRY(check_words("a cache", {path, id}));
      return check_words("a command", step.command);
    case StepKind::copy:
      return check_copy(step, stage);
    case StepKind::workdir:
      return step.path.empty() ? fail(Code::invalid, "it needs a path") : Status();
    case StepKind::user:
      return step.user.empty() ? fail(Code::invalid, "it needs a user") : Status();
    case StepKind::env:
    case StepKind::arg:
      break;
  }
  for (const auto& [name, value] : step.variables) {
    if (name.empty() || name.contains('='))
      return fail(Code::invalid, "'", name, "' is not a variable's name");
    TRY(check_words("a variable", {name, value}));
  }
  return {};
}

Status check_base(const BuildBase& base, size_t stage) {
  if (base.kind != BaseKind::scratch && base.reference.empty())
    return fail(Code::invalid, "it needs a reference");
  if (base.reference.size() > limits::kImageReferenceBytes)
    return fail(Code::invalid, "a reference is limited to ", limits::kImageReferenceBytes, " bytes");
  if (base.kind == BaseKind::stage && parse_integer<size_t>(base.reference).value_or(stage) >= stage)
    return fail(Code::invalid, "it must be the number of an earlier stage");
  return {};
}

}  // namespace

std::string title_of(const BuildPlan& plan, size_t stage, size_t step) {
  const BuildStage& within = plan.stages.at(stage);
  const std::string& label = step == 0 ? within.from.label : within.steps.at(step - 1).label;
  if (!label.empty()) return label.substr(0, limits::kBuildLogLineBytes);
  const std::string prefix = plan.stages.size() > 1 ? concat("stage ", stage, ", ") : "";
  if (step > 0) return concat(prefix, "step ", step, " (", enum_name(within.steps[step - 1].kind), ')');
  const bool is_named = within.from.kind != BaseKind::archive && within.from.kind != BaseKind::scratch;
  return concat(
      prefix, "from ",
      is_named ? std::string_view(within.from.reference).substr(0, 200) : enum_name(within.from.kind));
}

Status check_plan(const BuildPlan& plan) {
  if (plan.stages.empty() || plan.stages.size() > limits::kBuildStages)
    return fail(Code::invalid, "a build has from 1 to ", limits::kBuildStages, " stages");
  size_t steps = 0;
  for (size_t stage = 0; stage < plan.stages.size(); ++stage) {
    const BuildStage& each = plan.stages[stage];
    steps += each.steps.size();
    if (steps > limits::kBuildSteps)
      return fail(Code::invalid, "a build is limited to ", limits::kBuildSteps, " steps");
    TRY(context(check_base(each.from, stage), title_of(plan, stage, 0)));
    for (size_t step = 1; step <= each.steps.size(); ++step)
      TRY(context(check_step(each.steps[step - 1], stage), title_of(plan, stage, step)));
  }
  if (!plan.startup) return {};
  const auto longest = std::chrono::duration_cast<std::chrono::seconds>(limits::kStartupTime).count();
  if (plan.startup->timeout_seconds == 0 || plan.startup->timeout_seconds > longest)
    return fail(Code::invalid, "the startup's timeout must be from 1 to ", longest, " seconds");
  TRY(check_words("the start command", plan.startup->command));
  return check_words("the ready check", plan.startup->ready_check);
}

}  // namespace space::templates
