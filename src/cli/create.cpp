#include "cli/create.h"

#include <cmath>

#include "base/tasks.h"
#include "cli/commands.h"
#include "cli/network.h"
#include "cli/output.h"

namespace space::cli {
namespace {

constexpr Duration kQuietTime = 2s;

Result<json::object> labels_from(const Arguments& arguments) {
  json::object labels;
  for (const std::string& label : arguments.all("label")) {
    const size_t equals = label.find('=');
    if (equals == std::string::npos) return fail(Code::invalid, "--label: '", label, "' is not KEY=VALUE");
    labels[label.substr(0, equals)] = label.substr(equals + 1);
  }
  return labels;
}

// What the server is doing to make the template that this create waits for. Empty if nothing.
Result<std::string> template_progress(const Api& api, const http::Call& create) {
  const std::string name = text_at(TRY(parse_json(create.body)), "/template");
  if (name.empty()) return "";
  Api second = TRY(api.another());
  return printable(
      text_at(TRY(second.get(concat("/v1/templates/", http::percent_encode(name)))), "/progress"));
}

Result<int> create(const Arguments& arguments) {
  const json::object body = TRY(create_body(arguments));
  Api api = TRY(Api::connect(arguments));
  const std::string id = TRY(create_sandbox(api, Api::request("POST", "/v1/sandboxes", body)));
  TRY(arguments.json() ? print_json(TRY(api.get(sandbox_path(id)))) : print_line(id));
  return 0;
}

}  // namespace

Result<json::object> resources_from(const Arguments& arguments) {
  json::object resources;
  if (const auto text = arguments.get("cpus")) {
    const auto cpus = parse_integer<uint32_t>(*text);
    if (!cpus) return fail(Code::invalid, "--cpus: '", *text, "' is not a whole number");
    resources["vcpu"] = *cpus;
  }
  for (const std::string name : {"memory", "disk"}) {
    const auto text = arguments.get(name);
    if (!text) continue;
    const uint32_t mib = TRY(context(parse_mib(*text), "--", name));
    resources[name + "_mib"] = mib;
  }
  return resources;
}

Result<json::object> rolling_from(const Arguments& arguments) {
  const std::string when = arguments.text("snapshots");
  if (when == "off") return json::object{{"enabled", false}};
  if (when == "each-command") return json::object{{"after_each_command", true}};
  const Duration interval = TRY(duration_from(arguments, "snapshots"));
  return json::object{{"interval", format_duration(interval)}};
}

Result<uint32_t> parse_mib(std::string_view text) {
  static const std::map<std::string, double> kUnits = {{"", 1},      {"m", 1},     {"mb", 1},
                                                       {"mi", 1},    {"mib", 1},   {"g", 1024},
                                                       {"gb", 1024}, {"gi", 1024}, {"gib", 1024}};
  text = trim(text);
  double number = 0;
  const char* end = std::from_chars(text.begin(), text.end(), number, std::chars_format::fixed).ptr;
  const auto unit = kUnits.find(to_lower(trim({end, text.end()})));
  const double mib = unit == kUnits.end() ? 0 : std::ceil(number * unit->second);
  if (mib >= 1 && mib <= UINT32_MAX) return static_cast<uint32_t>(mib);
  return fail(Code::invalid, "'", text, "' is not a size, such as 512M or 2G");
}

Result<Duration> duration_from(const Arguments& arguments, const std::string& option) {
  const std::string text = arguments.text(option);
  const bool is_bare = !text.empty() && text.find_first_not_of("0123456789.") == std::string::npos;
  return context(parse_duration(is_bare ? text + 's' : text), "--", option);
}

Result<json::object> env_from(const Arguments& arguments) {
  json::object env;
  for (const std::string& entry : arguments.all("env")) {
    if (const size_t equals = entry.find('='); equals != std::string::npos) {
      env[entry.substr(0, equals)] = entry.substr(equals + 1);
    } else if (const char* value = std::getenv(entry.c_str())) {
      env[entry] = value;
    } else {
      return fail(Code::invalid, "--env: '", entry, "' is not KEY=VALUE, nor a variable that is set here");
    }
  }
  return env;
}

std::vector<Option> create_options() {
  std::vector<Option> options{
      {"template", "NAME", "The template to start from [base]", 't'},
      {"from", "SNAPSHOT", "Start from this snapshot, by id or label, with its memory"},
      {"name", "NAME", "A name that serves as its id"},
      {"cpus", "N", "Virtual processors"},
      {"memory", "SIZE", "Memory, such as 512M or 2G", 'm'},
      {"disk", "SIZE", "Disk, such as 20G"},
      {"env", "K=V", "Set a variable; a bare K takes its value from here", 'e'},
      {"label", "K=V", "Attach metadata", 'l'},
      {"ttl", "TIME", "Delete it after this long, such as 90s or 2h"},
      {"idle-timeout", "TIME", "Suspend it after this long without use"},
      {"snapshots", "WHEN", "Rolling snapshots: off, each-command, or a time such as 5s [60s]"},
  };
  std::ranges::move(network_options(), std::back_inserter(options));
  return options;
}

Result<json::object> create_body(const Arguments& arguments) {
  json::object body;
  if (const auto snapshot = arguments.get("from")) body["snapshot"] = *snapshot;
  if (!arguments.get("from") || arguments.get("template"))
    body["template"] = arguments.get("template").value_or("base");
  if (arguments.get("snapshots")) body.emplace("snapshots", TRY(rolling_from(arguments)));
  if (const auto name = arguments.get("name")) body["name"] = *name;
  body.emplace("env", TRY(env_from(arguments)));
  body.emplace("metadata", TRY(labels_from(arguments)));
  body.emplace("resources", TRY(resources_from(arguments)));
  if (arguments.get("ttl")) body.emplace("ttl", format_duration(TRY(duration_from(arguments, "ttl"))));
  if (arguments.get("idle-timeout")) {
    body.emplace("idle_timeout", format_duration(TRY(duration_from(arguments, "idle-timeout"))));
  }
  TRY(add_network_fields(arguments, body));
  return body;
}

Result<std::string> create_sandbox(Api& api, const http::Call& request) {
  const Periodic explain(kQuietTime, [&, said = std::string()]() mutable {
    std::string step = template_progress(api, request).value_or("");
    if (step.empty() && said.empty())
      step = "still creating; the first sandbox of a template and size takes a while, as it has to boot";
    if (!step.empty() && std::exchange(said, step) != step) say(step);
  });
  return text_at(TRY(api.complete(request)), "/target_id");
}

Command create_command() {
  return {.name = "create",
          .summary = "Create a sandbox and print its id",
          .options = client_options(create_options()),
          .run = create};
}

}  // namespace space::cli
