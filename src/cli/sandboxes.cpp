// The commands that show sandboxes or change their state.
#include "cli/api.h"
#include "cli/commands.h"
#include "cli/output.h"

namespace space::cli {
namespace {

std::string age_of(const json::value& sandbox) {
  const Result<Timestamp> created = parse_rfc3339(text_at(sandbox, "/created_at"));
  if (!created) return "";
  const Duration age = std::max(now() - *created, Duration(0));
  if (age < 2min) return concat(age / 1s, 's');
  if (age < 2h) return concat(age / 1min, 'm');
  return age < 48h ? concat(age / 1h, 'h') : concat(age / 24h, 'd');
}

Result<std::string> list_path(const Arguments& arguments) {
  std::vector<std::string> filters;
  if (const auto state = arguments.get("state")) filters.push_back("state=" + http::percent_encode(*state));
  for (const std::string& label : arguments.all("label")) {
    const size_t equals = label.find('=');
    if (equals == std::string::npos) return fail(Code::invalid, "--label: '", label, "' is not KEY=VALUE");
    filters.push_back(concat("metadata.", http::percent_encode(label.substr(0, equals)), '=',
                             http::percent_encode(label.substr(equals + 1))));
  }
  return concat("/v1/sandboxes", filters.empty() ? "" : "?", join(filters, "&"));
}

Result<int> list_sandboxes(const Arguments& arguments) {
  const std::string path = TRY(list_path(arguments));
  const json::array sandboxes = TRY(TRY(Api::connect(arguments)).list(path));
  if (arguments.json()) {
    TRY(print_json(sandboxes));
    return 0;
  }
  const bool quiet = arguments.flag("quiet");
  std::vector<std::vector<std::string>> rows;
  if (!quiet) rows.push_back({"ID", "NAME", "STATE", "TEMPLATE", "RUNTIME", "AGE"});
  std::string cause_of_holds;
  for (const json::value& sandbox : sandboxes) {
    const std::string hold = text_at(sandbox, "/held");
    if (!hold.empty()) cause_of_holds = hold;
    rows.push_back({text_at(sandbox, "/id"), text_at(sandbox, "/name"),
                    hold.empty() ? text_at(sandbox, "/state") : "held", text_at(sandbox, "/template"),
                    text_at(sandbox, "/runtime"), age_of(sandbox)});
    if (quiet) rows.back().resize(1);
  }
  TRY(print_table(rows));
  if (!quiet && !cause_of_holds.empty()) say(concat("a sandbox is held while ", cause_of_holds));
  return 0;
}

Result<json::value> describe(Api& api, const std::string& id) {
  return api.get(sandbox_path(id) + "?include_deleted=true");
}

Result<int> inspect(const Arguments& arguments) {
  Api api = TRY(Api::connect(arguments));
  TRY(print_json(TRY(describe(api, TRY(api.resolve(arguments.text("SANDBOX")))))));
  return 0;
}

struct Change {
  std::string method;
  std::string action;
};

Status change_one(Api& api, const Change& change, const std::string& name, const Arguments& arguments) {
  const std::string id = TRY(api.resolve(name));
  TRY(context(api.complete(change.method, sandbox_path(id) + change.action), name));
  return arguments.json() ? print_json(TRY(describe(api, id))) : print_line(printable(name));
}

// One sandbox's failure does not spare the others.
Result<int> change_all(const Change& change, const Arguments& arguments) {
  Api api = TRY(Api::connect(arguments));
  int code = 0;
  for (const std::string& name : arguments.all("SANDBOX")) {
    const Status changed = change_one(api, change, name, arguments);
    if (changed || (arguments.flag("force") && changed.error().code == Code::not_found)) continue;
    say(changed.error().message);
    code = 1;
  }
  return code;
}

Command change_command(std::string name, std::string summary, const Change& change,
                       std::vector<Option> options = {}) {
  return {.name = std::move(name),
          .summary = std::move(summary),
          .operands = {{"SANDBOX", "Ids or names", Operand::Count::many}},
          .options = client_options(std::move(options)),
          .run = std::bind_front(change_all, change)};
}

}  // namespace

Command ls_command() {
  return {.name = "ls",
          .summary = "List sandboxes, newest first",
          .options = client_options({{"quiet", "", "Print only the ids", 'q'},
                                     {"state", "STATE", "Only those in this state, such as running"},
                                     {"label", "K=V", "Only those with this label", 'l'}}),
          .run = list_sandboxes};
}

Command inspect_command() {
  return {.name = "inspect",
          .summary = "Print all that is known of a sandbox; by id, of a deleted one too",
          .operands = {{"SANDBOX", "An id or a name"}},
          .options = client_options(),
          .run = inspect};
}

Command pause_command() {
  return change_command("pause", "Freeze sandboxes in memory", {"POST", ":pause"});
}

Command suspend_command() {
  return change_command("suspend", "Store sandboxes' memory and disk, and free the host",
                        {"POST", ":suspend"});
}

Command wake_command() {
  return change_command("wake", "Let paused or suspended sandboxes run on", {"POST", ":wake"});
}

Command rm_command() {
  return change_command("rm", "Delete sandboxes", {"DELETE", ""},
                        {{"force", "", "Succeed if one is already gone", 'f'}});
}

}  // namespace space::cli
