#include "cli/command.h"
#include "cli/bench/trials.h"
#include "cli/output.h"

namespace space::cli {
namespace {

using bench::Row;
using bench::Trial;

std::string trial_names() {
  std::vector<std::string> names;
  for (const Trial& trial : bench::all_trials()) names.push_back(trial.name);
  return join(names, ", ");
}

Result<std::vector<Trial>> chosen_trials(const Arguments& arguments) {
  std::vector<Trial> trials = bench::all_trials();
  const std::vector<std::string> named = arguments.all("only");
  for (const std::string& name : named) {
    if (std::ranges::count(trials, name, &Trial::name) == 0)
      return fail(Code::invalid, "--only: '", name, "' is not one of ", trial_names());
  }
  std::erase_if(trials, [&](const Trial& trial) {
    return named.empty() ? arguments.flag("quick") && !trial.is_quick
                         : std::ranges::count(named, trial.name) == 0;
  });
  return trials;
}

bench::Effort effort_of(const Arguments& arguments) {
  bench::Effort effort;
  if (arguments.flag("quick"))
    effort = {.starts = 3, .commands = 20, .slow_rounds = 1, .transfer_mib = 8, .idle_sandboxes = 3};
  if (const auto command = arguments.get("command")) effort.command = {"/bin/sh", "-c", *command};
  return effort;
}

// One trial's failure, such as a host too small for it, does not spoil the others.
Status carry_out(Trial& trial, bench::Rig& rig, const bench::Effort& effort) {
  say("measuring: ", trial.name);
  if (const Status measured = trial.measure(rig, effort, trial.rows); !measured) {
    for (Row& row : trial.rows) {
      row.ours.clear();
      row.baseline.clear();
      row.problem = measured.error().message;
    }
  }
  TRY(rig.delete_sandboxes());
  return rig.close_pool();
}

Status print_report(const bench::Rig& rig, const std::vector<Row>& rows, const Arguments& arguments) {
  if (arguments.json()) {
    json::array views;
    for (const Row& row : rows) views.push_back(view(row));
    return print_json(json::object{{"runtime", rig.runtime},
                                   {"vcpu", rig.size.vcpus},
                                   {"memory_mib", rig.size.memory_mib},
                                   {"no_baseline", rig.host ? nullptr : to_json(rig.host.error().message)},
                                   {"rows", views}});
  }
  TRY(print_line(concat("Runtime: ", printable(rig.runtime), ". Guests: ", rig.size.vcpus, " vCPU, ",
                        rig.size.memory_mib, " MiB.")));
  TRY(print_table(bench::table_of(rows)));
  for (const Row& row : rows) {
    if (!row.problem.empty()) TRY(print_line(concat(row.title, ": not measured: ", row.problem)));
  }
  if (rig.host) return {};
  return print_line(concat("There is no baseline, as ", rig.host.error().message,
                           ". It needs the snapshot's files: run `sudo space bench` on the server's host."));
}

Result<int> run_bench(const Arguments& arguments) {
  std::vector<Trial> trials = TRY(chosen_trials(arguments));
  const bench::Effort effort = effort_of(arguments);
  bench::Rig rig(TRY(Api::connect(arguments)), arguments.get("template").value_or("base"));
  say("preparing a warm pool for the benchmark");
  TRY(rig.prepare(arguments.text("vmm")));
  if (arguments.get("template").value_or("base") != "base" && !arguments.flag("trusted"))
    rig.host =
        fail(Code::forbidden, "it would run the template outside any jail, and --trusted was not given");
  std::vector<Row> rows;
  for (Trial& trial : trials) {
    TRY(carry_out(trial, rig, effort));
    std::ranges::move(trial.rows, std::back_inserter(rows));
  }
  TRY(print_report(rig, rows, arguments));
  return std::ranges::any_of(rows, [](const Row& row) { return !row.problem.empty(); }) ? 1 : 0;
}

}  // namespace

CommandSpec bench_command() {
  return {.name = "bench",
          .summary = "Measure the server; as root on its host, against the bare VMM too",
          .options = client_options(
              {{"quick", "", "Few samples, and only the rows that need a small host"},
               {"template", "NAME", "The template to measure [base]", 't'},
               {"command", "SCRIPT", "A shell command to time in place of echo"},
               {"trusted", "", "Let the baseline, which has no jail, run that template"},
               {"only", "TRIAL", concat("One of ", trial_names())},
               {"vmm", "PATH", "The server's QEMU, Firecracker or runsc, if not the usual one"}}),
          .run = run_bench};
}

}  // namespace space::cli
