#include "templates/dockerfile/stages.h"

#include <algorithm>

#include "base/limits.h"
#include "templates/build/e2b_base.h"

namespace space::templates {
namespace {

// What a container of the stage would start, and its health check.
std::optional<snapshots::Startup> startup_of(const OpenStage& stage) {
  const std::vector<std::string> none;
  snapshots::Startup startup{.command = stage.entry_point.value_or(none),
                             .ready_check = stage.health_check.value_or(none)};
  if (!stage.entry_point && !stage.command && startup.ready_check.empty()) return std::nullopt;
  std::ranges::copy(stage.command.value_or(none), std::back_inserter(startup.command));
  return startup;
}

std::vector<bool> needed_by_last(const std::vector<OpenStage>& stages) {
  std::vector<bool> needed(stages.size());
  needed.back() = true;
  for (size_t index = stages.size(); index-- > 0;) {
    if (!needed[index]) continue;
    const BuildStage& stage = stages[index].built;
    if (stage.from.kind == BaseKind::stage)
      needed[parse_integer<size_t>(stage.from.reference).value_or(0)] = true;
    for (const BuildStep& step : stage.steps) {
      if (step.stage) needed[*step.stage] = true;
    }
  }
  return needed;
}

}  // namespace

BuildBase base_named(const std::string& reference, const std::string& label) {
  if (reference == "scratch") return {.kind = BaseKind::scratch, .label = label};
  if (is_e2b_base_image(reference))
    return {.kind = BaseKind::template_name, .reference = "base", .label = label};
  return {.kind = BaseKind::template_or_image, .reference = reference, .label = label};
}

Status EarlierStages::add(OpenStage stage) {
  stages_.push_back(std::move(stage));
  if (stages_.size() < limits::kDockerfileStages) return {};
  return fail(Code::invalid, "a Dockerfile is limited to ", limits::kDockerfileStages, " stages");
}

std::optional<uint32_t> EarlierStages::find(std::string_view name) const {
  const auto found = std::ranges::find(stages_, to_lower(name), &OpenStage::name);
  if (found == stages_.end() || name.empty()) return std::nullopt;
  return found - stages_.begin();
}

OpenStage EarlierStages::continuation_of(uint32_t parent, const std::string& label) const {
  OpenStage stage = stages_.at(parent);
  stage.built = {.from = {.kind = BaseKind::stage, .reference = concat(parent), .label = label}};
  stage.copies.clear();
  stage.notes.clear();
  stage.has_own_command = false;
  return stage;
}

Result<uint32_t> EarlierStages::copy_source(const std::string& name, const OpenStage& current,
                                            const std::string& label) {
  if (const std::optional<uint32_t> named = find(name)) return *named;
  if (std::optional<uint32_t> left = parse_integer<uint32_t>(name)) {
    for (uint32_t index = 0; index < stages_.size(); ++index) {
      if (stages_[index].is_written && (*left)-- == 0) return index;
    }
    return fail(Code::invalid, "--from=", name, " is not an earlier stage");
  }
  if (name.empty() || to_lower(name) == current.name)
    return fail(Code::invalid, "--from must name an earlier stage, an image or a template");
  TRY(add({.built = {.from = base_named(name, label)}}));
  return stages_.size() - 1;
}

Result<Dockerfile> EarlierStages::finish(OpenStage last, const std::string& target) && {
  stages_.push_back(std::move(last));
  if (!target.empty()) {
    const std::optional<uint32_t> number = find(target);
    if (!number) return fail(Code::invalid, "no stage is named '", target, "'");
    stages_.resize(*number + 1);
  }
  Dockerfile file;
  file.plan.startup = startup_of(stages_.back());
  const std::vector<bool> needed = needed_by_last(stages_);
  for (size_t index = 0; index < stages_.size(); ++index) {
    OpenStage& stage = stages_[index];
    if (!needed[index]) stage = {.built = {.from = {.kind = BaseKind::scratch}}};
    for (ContextCopy& use : stage.copies) use.stage = index;
    std::ranges::move(stage.copies, std::back_inserter(file.copies));
    std::ranges::move(stage.notes, std::back_inserter(file.notes));
    file.plan.stages.push_back(std::move(stage.built));
  }
  return file;
}

}  // namespace space::templates
