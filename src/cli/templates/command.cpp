// `space template`.
#include "cli/command.h"
#include "cli/output.h"
#include "cli/templates/builds.h"

namespace space::cli {
namespace {

std::string short_digest(const std::string& digest) {
  return digest.substr(0, std::string_view("sha256:").size() + 12);
}

Status list_templates(const Arguments& arguments) {
  const json::array all = TRY(TRY(Api::connect(arguments)).list("/v1/templates"));
  std::vector<std::vector<std::string>> rows{{"NAME", "TAGS", "DIGEST", "SIZE", "OWNER", "ALIASES", "BUILT"}};
  for (const json::value& each : all) {
    const bool is_shared = value_at(each, "/shared") == true;
    for (const json::value& version : TRY(items_at(each, "/variants"))) {
      rows.push_back({text_at(each, "/name"), words_at(version, "/tags"),
                      short_digest(text_at(version, "/content_hash")),
                      concat(number_at(version, "/artifact_size_bytes") / kMiB, " MiB"),
                      is_shared ? "shared" : "you", words_at(each, "/aliases"),
                      text_at(version, "/built_at")});
    }
  }
  return arguments.json() ? print_json(all) : print_table(rows);
}

Status inspect_template(const Arguments& arguments) {
  return print_json(TRY(TRY(Api::connect(arguments)).get(template_path(arguments.text("TEMPLATE")))));
}

Status remove_templates(const Arguments& arguments) {
  Api api = TRY(Api::connect(arguments));
  const std::vector<std::string> references = arguments.all("TEMPLATE");
  for (const std::string& reference : references) TRY(api.send("DELETE", template_path(reference), nullptr));
  return arguments.json() ? print_json(to_json(references)) : print_line(join(references, "\n"));
}

// By its own name, as the tag or alias that was typed may be about to go.
Result<std::string> lasting_path(Api& api, const Arguments& arguments) {
  return template_path(text_at(TRY(api.get(template_path(arguments.text("TEMPLATE")))), "/name"));
}

Status print_changed(Api& api, const Arguments& arguments, const std::string& path) {
  const json::value changed = TRY(api.get(path));
  return arguments.json() ? print_json(changed) : print_line(text_at(changed, "/name"));
}

Status tag_template(const Arguments& arguments) {
  Api api = TRY(Api::connect(arguments));
  const std::string path = TRY(lasting_path(api, arguments));
  if (!arguments.flag("remove")) {
    TRY(api.post(template_path(arguments.text("TEMPLATE")) + "/tags",
                 json::object{{"tags", to_json(arguments.all("TAG"))}}));
    return print_changed(api, arguments, path);
  }
  for (const std::string& tag : arguments.all("TAG"))
    TRY(api.send("DELETE", concat(path, "/tags/", http::percent_encode(tag)), nullptr));
  return print_changed(api, arguments, path);
}

Status alias_template(const Arguments& arguments) {
  Api api = TRY(Api::connect(arguments));
  const std::string path = TRY(lasting_path(api, arguments));
  for (const std::string& alias : arguments.all("ALIAS")) {
    TRY(api.send(arguments.flag("remove") ? "DELETE" : "PUT",
                 concat(path, "/aliases/", http::percent_encode(alias)), nullptr));
  }
  return print_changed(api, arguments, path);
}

Status list_builds(const Arguments& arguments) {
  const json::array builds =
      TRY(TRY(Api::connect(arguments))
              .list("/v1/template-builds?name=" + http::percent_encode(arguments.text("NAME"))));
  std::vector<std::vector<std::string>> rows{{"ID", "TEMPLATE", "TAGS", "STATE", "DIGEST", "STARTED"}};
  for (const json::value& build : builds) {
    rows.push_back({text_at(build, "/id"), text_at(build, "/name"), words_at(build, "/tags"),
                    text_at(build, "/state"), short_digest(text_at(build, "/digest")),
                    text_at(build, "/created_at")});
  }
  return arguments.json() ? print_json(builds) : print_table(rows);
}

Status print_build_log(const Arguments& arguments) {
  Api api = TRY(Api::connect(arguments));
  TRY(follow_build(api, arguments.text("BUILD"), [&](std::string_view line) {
    (void)(arguments.json() ? print_json(to_json(line)) : print_line(printable(line)));
  }));
  return {};
}

Status cancel_build(const Arguments& arguments) {
  const std::string path =
      concat("/v1/template-builds/", http::percent_encode(arguments.text("BUILD")), ":cancel");
  const json::value build = TRY(TRY(Api::connect(arguments)).post(path, nullptr));
  return arguments.json() ? print_json(build) : print_line(text_at(build, "/state"));
}

}  // namespace

CommandSpec template_command() {
  const Operand one{"TEMPLATE", "NAME, NAME:TAG or NAME@DIGEST"};
  const Operand build{"BUILD", "A build's id"};
  const std::vector<Option> with_remove = client_options({{"remove", "", "Take them away instead"}});
  return {
      .name = "template",
      .summary = "Make and keep what sandboxes start from",
      .subcommands = {
          template_import_command(),
          template_build_command(),
          {.name = "ls", .summary = "List templates, with a line for each version", .run = list_templates},
          {.name = "inspect",
           .summary = "Print a template and its versions as JSON",
           .operands = {one},
           .run = inspect_template},
          {.name = "rm",
           .summary = "Delete templates, or a tag or version; their sandboxes are not harmed",
           .operands = {{one.name, one.help, Operand::Count::many}},
           .run = remove_templates},
          {.name = "tag",
           .summary = "Point tags at a version",
           .operands = {one, {"TAG", "A tag", Operand::Count::many}},
           .options = with_remove,
           .run = tag_template},
          {.name = "alias",
           .summary = "Give a template more names",
           .operands = {one, {"ALIAS", "A name", Operand::Count::many}},
           .options = with_remove,
           .run = alias_template},
          {.name = "builds",
           .summary = "List the last week's builds and imports",
           .operands = {{"NAME", "Only this template's", Operand::Count::optional}},
           .run = list_builds},
          {.name = "logs",
           .summary = "Print a build's log until it ends; fails if the build does",
           .operands = {build},
           .run = print_build_log},
          {.name = "cancel", .summary = "Cancel a build", .operands = {build}, .run = cancel_build},
      }};
}

}  // namespace space::cli
