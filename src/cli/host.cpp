// The commands for the machine that runs the server.
#include "cli/commands.h"
#include "cli/find_connection.h"
#include "cli/load_settings.h"
#include "cli/output.h"
#include "server/serve.h"
#include "templates/image/interpreter_image.h"

namespace space::cli {
namespace {

Result<int> run_server(const Arguments& arguments) {
  TRY(server::serve(TRY(load_settings(arguments))));
  return 0;
}

Result<int> prepare(const Arguments& arguments) {
  const server::Settings settings = TRY(load_settings(arguments));
  const templates::ImageOptions options{.cache_dir = settings.cache_dir,
                                        .debian_mirror = settings.debian_mirror};
  const std::vector<std::string> wanted = arguments.all("template");
  for (const std::string& name : wanted) {
    if (name == "base" || name == templates::kInterpreterTemplate) continue;
    return fail(Code::invalid, "--template: '", name, "' is not built in; those are base and ",
                templates::kInterpreterTemplate);
  }
  const templates::BaseImage image = TRY(templates::ensure_base_image(options, say_text));
  if (std::ranges::count(wanted, templates::kInterpreterTemplate) > 0)
    TRY(templates::ensure_interpreter_image(options, say_text));
  const json::object summary{
      {"digest", image.digest}, {"kernel_release", image.kernel_release}, {"disk", image.disk.native()}};
  TRY(arguments.json() ? print_json(summary) : print_line(image.digest));
  return 0;
}

Result<int> print_env(const Arguments& arguments) {
  // Variables from an earlier `space env` must not hide the folder that is asked for.
  const bool by_folder = arguments.get("data-dir") && !arguments.get("api-url") &&
                         !arguments.get("api-token") && !arguments.get("data-plane-url");
  const server::Connection connection =
      TRY(by_folder ? read_connection(arguments.text("data-dir")) : find_connection(arguments));
  const std::string& token = connection.token;
  const json::object variables{{"SPACE_API_URL", connection.api_url},
                               {"SPACE_DATA_PLANE_URL", connection.data_plane_url},
                               {"SPACE_API_TOKEN", token},
                               {"E2B_API_URL", connection.api_url},
                               {"E2B_VOLUME_API_URL", connection.api_url},
                               {"E2B_SANDBOX_URL", connection.data_plane_url},
                               {"E2B_DOMAIN", connection.domain},
                               {"E2B_API_KEY", token.starts_with("spk_") ? "e2b_" + token.substr(4) : token}};
  if (arguments.json()) {
    TRY(print_json(variables));
    return 0;
  }
  for (const auto& [name, value] : variables)
    TRY(print_line(concat("export ", name, '=', shell_quote(value.get_string()))));
  return 0;
}

}  // namespace

Command serve_command() {
  return {.name = "serve",
          .summary = "Run the server (as root)",
          .options = setting_options(),
          .run = run_server};
}

Command prepare_command() {
  std::vector<Option> options = setting_options();
  options.push_back({"template", "NAME", "Also build the image of this built-in template", 't'});
  return {.name = "prepare",
          .summary = "Build the base image now, rather than at the server's first start",
          .options = options,
          .run = prepare};
}

Command env_command() {
  return {.name = "env",
          .summary = "Print export lines that point the SDKs and other clients at the server",
          .options = client_options(),
          .run = print_env};
}

}  // namespace space::cli
