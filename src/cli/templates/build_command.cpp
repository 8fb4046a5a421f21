#include "base/files.h"
#include "base/ids.h"
#include "base/limits.h"
#include "cli/option_values.h"
#include "cli/output.h"
#include "cli/templates/build_context.h"
#include "cli/templates/builds.h"
#include "templates/build/builds.h"

namespace space::cli {
namespace {

struct PreparedBuild {
  templates::BuildPlan plan;
  std::vector<ContextUpload> uploads;
};

Result<fs::path> find_dockerfile(const Arguments& arguments, const fs::path& folder) {
  if (const auto given = arguments.get("file")) return *given;
  for (const char* name : {"Dockerfile", "dockerfile", "Containerfile", "e2b.Dockerfile"}) {
    if (path_exists(folder / name)) return folder / name;
  }
  return fail(Code::not_found, "there is no Dockerfile in ", folder, "; name one with -f");
}

Result<templates::IgnoreRules> read_ignore_rules(const fs::path& dockerfile, const fs::path& folder) {
  for (const fs::path& path : {fs::path(concat(dockerfile, ".dockerignore")), folder / ".dockerignore"}) {
    if (!path_exists(path)) continue;
    return context(templates::IgnoreRules::parse(TRY(read_user_file(path, limits::kDockerfileBytes))), path);
  }
  return templates::IgnoreRules();
}

templates::DockerfileOptions dockerfile_options(const Arguments& arguments) {
  templates::DockerfileOptions options{.target = arguments.text("target")};
  for (const std::string& given : arguments.all("build-arg")) {
    if (const size_t equals = given.find('='); equals != std::string::npos) {
      options.arguments[given.substr(0, equals)] = given.substr(equals + 1);
    } else if (const std::optional<std::string> value = variable(given)) {
      options.arguments[given] = *value;
    }
  }
  return options;
}

Result<PreparedBuild> prepare_build(const Arguments& arguments) {
  const fs::path folder = arguments.text("DIR");
  if (std::error_code missing; !fs::is_directory(folder, missing))
    return fail(Code::not_found, folder, " is not a folder");
  const fs::path path = TRY(find_dockerfile(arguments, folder));
  const std::string text = TRY(read_file_or_stdin(path, limits::kDockerfileBytes));
  const std::string name = path == "-" ? "Dockerfile" : path.filename().string();
  templates::Dockerfile file =
      TRY(context(templates::read_dockerfile(text, dockerfile_options(arguments)), name));
  const templates::IgnoreRules ignored = TRY(read_ignore_rules(path, folder));
  std::vector<ContextUpload> uploads = TRY(context(attach_context(file, folder, ignored), name));
  TRY(context(templates::check_plan(file.plan), name));
  for (const std::string& note : file.notes) say("note: ", printable(note));
  return PreparedBuild{std::move(file.plan), std::move(uploads)};
}

Status print_prepared(const PreparedBuild& build) {
  std::map<std::string, std::map<std::string, std::string>> uploads;
  for (const ContextUpload& upload : build.uploads) {
    auto& files = uploads[upload.hash()];
    for (const auto& [name, path] : upload.files()) files[name] = path;
  }
  return print_json(json::object{{"plan", to_json(build.plan)}, {"uploads", to_json(uploads)}});
}

Status build_template(const Arguments& arguments, bool for_all_tenants) {
  TRY(check_stdin_has_one_reader(arguments));
  const PreparedBuild prepared = TRY(prepare_build(arguments));
  if (arguments.flag("dry-run")) return print_prepared(prepared);
  const std::vector<std::string> names = arguments.all("template");
  json::object body = TRY(TRY(BuildOptions::from(arguments)).body(names, prepared.plan));
  if (for_all_tenants) body["shared"] = true;
  Api api = TRY(Api::connect(arguments));
  for (const ContextUpload& upload : prepared.uploads)
    TRY(upload_archive(api, upload.hash(), [&](const ByteSink& sink) { return upload.write(sink); }));
  const json::object build = TRY(run_build(api, body, [](std::string_view line) { say(printable(line)); }));
  return arguments.json() ? print_json(build) : print_line(names[0]);
}

Result<json::value> find_build(Api& api, const std::string& id_or_name) {
  const std::string escaped = http::percent_encode(id_or_name);
  if (is_id(templates::kBuildIdPrefix, id_or_name)) return api.get("/v1/template-builds/" + escaped);
  json::value newest = value_at(TRY(api.get("/v1/template-builds?limit=1&name=" + escaped)), "/data/0");
  if (newest.is_null()) return fail(Code::not_found, "'", id_or_name, "' has had no build in the last week");
  return newest;
}

Result<int> show_build_status(const Arguments& arguments) {
  if (arguments.get("NAME").has_value() == arguments.get("template").has_value())
    return fail(Code::invalid, "give one template's name, or a build's id");
  Api api = TRY(Api::connect(arguments));
  const json::value build = TRY(find_build(api, arguments.get("NAME").value_or(arguments.text("template"))));
  const std::string state = text_at(build, "/state");
  const std::string problem = text_at(build, "/error/message");
  TRY(arguments.json() ? print_json(build)
                       : print_table({{"ID", "TEMPLATE", "STATE", "DIGEST", "PROBLEM"},
                                      {text_at(build, "/id"), text_at(build, "/name"), state,
                                       text_at(build, "/digest"), problem.substr(0, problem.find('\n'))}}));
  return state == "failed" || state == "cancelled" ? 1 : 0;
}

CommandSpec build_command_for(bool all_tenants) {
  std::vector<Option> options{{"file", "FILE", "The Dockerfile; - is stdin [DIR/Dockerfile]", 'f'},
                              {"build-arg", "K=V", "A value for an ARG; a bare K takes it from here"},
                              {"target", "STAGE", "Build this stage instead of the last"},
                              {"dry-run", "", "Only print the plan, and the files that would be sent"}};
  std::ranges::move(BuildOptions::options(), std::back_inserter(options));
  return {.name = "build",
          .summary = all_tenants ? "Build a Dockerfile into a template for all tenants"
                                 : "Build a Dockerfile into a template, and print its name",
          .operands = {{"DIR", "The folder whose files the Dockerfile copies"}},
          .options = client_options(options),
          .run = [=](const Arguments& arguments) { return build_template(arguments, all_tenants); }};
}

}  // namespace

CommandSpec template_build_command() {
  return build_command_for(false);
}

CommandSpec admin_template_command() {
  return {.name = "template",
          .summary = "Build the templates that all tenants share",
          .subcommands = {
              build_command_for(true),
              {.name = "status",
               .summary = "Show a template's latest build; fails if that build did",
               .operands = {{"NAME", "A template's name, or a build's id", Operand::Count::optional}},
               .options = client_options({{"template", "NAME", "The same as NAME", 't'}}),
               .run = show_build_status},
          }};
}

}  // namespace space::cli
