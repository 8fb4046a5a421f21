// What a template is built from, whichever way it was asked for: a Dockerfile, E2B's steps or a bare image.
// These are the native API's bodies too.
//
// Members marked "expanded" have their variables replaced (variables.h) by the builder, which alone knows an
// image's.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "snapshots/record.h"
#include "templates/build/variables.h"

namespace space::templates {

enum class StepKind : uint8_t { run, copy, env, arg, workdir, user };
BOOST_DESCRIBE_ENUM(StepKind, run, copy, env, arg, workdir, user)

struct BuildStep {
  StepKind kind = StepKind::run;
  std::string label;   // How logs and errors name it, such as "line 4: RUN make". No part of its cache key.
  bool force = false;  // Runs though it is cached, and so do all later steps.

  // run: the program and its arguments, with no shell unless it names one.
  std::vector<std::string> command;
  // run: folders that keep their contents from one step of the stage to the next, and are no part of its
  // result. By their expanded path, the id under which steps share them: by default that path.
  std::map<std::string, std::string> caches;
  // run: who runs it, if not the current user. user: the current user from now on. "name[:group]", expanded.
  std::string user;
  // user: adds the account, with a home and the right to sudo, if it is missing.
  bool create = false;

  // env: for later steps and for sandboxes. arg: for this stage's later steps, where no env has that name.
  // The values are expanded, all with what was set before this step.
  std::map<std::string, std::string> variables;

  // workdir: made if it is missing, for the current user; "~" stands for each command's user's home.
  // copy: the destination, a folder if it ends in '/' or is one. Expanded, and relative to the workdir.
  std::string path;

  // copy: paths or wildcards, expanded, each of which must match. A folder gives what it holds; "." is all.
  std::vector<std::string> sources;
  // copy: where the sources are. Exactly one of these three.
  std::optional<std::string> upload;   // The hash that a tar archive was uploaded under.
  std::optional<uint32_t> stage;       // An earlier one, from 0.
  std::optional<std::string> content;  // The text of the only source. Expanded.
  // copy: "user[:group]", expanded. By default root, or with `keep_owners` those that the source has.
  std::string owner;
  bool keep_owners = false;
  std::optional<uint32_t> mode;  // copy: of every file and folder, in place of their own.
};
BOOST_DESCRIBE_STRUCT(BuildStep, (),
                      (kind, label, force, command, caches, user, create, variables, path, sources, upload,
                       stage, content, owner, keep_owners, mode))

enum class BaseKind : uint8_t {
  image,              // In a registry.
  template_name,      // With a tag or a digest, if need be.
  template_or_image,  // As a Dockerfile's FROM: the template of that name if there is one.
  archive,            // The hash of an upload: what `docker save` wrote, or a tar of an OCI layout.
  stage,              // The number of an earlier one.
  scratch,
};
BOOST_DESCRIBE_ENUM(BaseKind, image, template_name, template_or_image, archive, stage, scratch)

// An image brings its ENV, USER (or root) and WORKDIR (or /), and a template its own three.
struct BuildBase {
  BaseKind kind = BaseKind::image;
  std::string reference;
  std::string member;  // archive: the name of the image to take, if it holds several.
  std::string label;   // As a step's.
};
BOOST_DESCRIBE_STRUCT(BuildBase, (), (kind, reference, member, label))

struct BuildStage {
  BuildBase from;
  std::vector<BuildStep> steps;
};
BOOST_DESCRIBE_STRUCT(BuildStage, (), (from, steps))

// Never stored or logged.
struct RegistryLogin {
  std::string registry;  // "host[:port]". Empty for the registries of all the plan's images.
  std::string username;
  std::string password;
};
BOOST_DESCRIBE_STRUCT(RegistryLogin, (), (registry, username, password))

struct BuildPlan {
  std::vector<BuildStage> stages;  // The last is the template. One that it does not need is not built.
  std::optional<snapshots::Startup>
      startup;  // By default that of the template that the last stage comes from.
  std::vector<RegistryLogin> logins;
  bool no_cache = false;
};
BOOST_DESCRIBE_STRUCT(BuildPlan, (), (stages, startup, logins, no_cache))

// What tells one image or archive from another, as TemplateVersion::source has it.
inline std::string source_of(const BuildBase& base) {
  return base.member.empty() ? base.reference : concat(base.reference, ':', base.member);
}

// The label of a step, from 1, or with 0 of the stage's base. One is made up if it has none.
std::string title_of(const BuildPlan& plan, size_t stage, size_t step);

// Fails with invalid, and names the step.
Status check_plan(const BuildPlan& plan);

}  // namespace space::templates
