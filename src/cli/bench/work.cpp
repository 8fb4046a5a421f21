#include "cli/bench/trials.h"

namespace space::cli::bench {
namespace {

struct Job {
  std::string_view name;
  std::string_view title;
  std::optional<Target> against_host;
  std::string_view script;
  std::string_view undo = "true";  // Not timed.
};

// Makes the inputs in the user's home, from nothing but the template.
constexpr std::string_view kPrepareWork = R"sh(set -e; mkdir work; cd work; python3 - <<'END'
import os, zipfile
open("unit.c", "w").write("#include <stdio.h>\n#include <stdlib.h>\n" + "".join(
    f"int f{i}(int *v, int n) {{ int s = 0; for (int k = 0; k < n; k++) s += v[k] * {i} ^ k; return s; }}\n"
    for i in range(150)) + "int main() { return 0; }\n")
with zipfile.ZipFile("sample-1.0-py3-none-any.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
    for i in range(200):
        wheel.writestr(f"sample/m{i}.py", "".join(f"def f{k}(x):\n    return x + {k}\n" for k in range(50)))
    wheel.writestr("sample-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: sample\nVersion: 1.0\n")
    wheel.writestr("sample-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    wheel.writestr("sample-1.0.dist-info/RECORD", "")
for i in range(3000):
    os.makedirs(f"tree/d{i % 100}", exist_ok=True)
    open(f"tree/d{i % 100}/f{i}", "w").write(f"{i}\n" * 400)
END
tar cf tree.tar tree; cd tree; git init -q; git add .; git -c user.name=b -c user.email=b@b commit -qm tree)sh";

constexpr Target kTwiceTheHost{2};
constexpr std::array kJobs{
    Job{"python", "A Python loop", kTwiceTheHost,
        "python3 -c 'print(sum(i * i % 7 for i in range(5000000)))'"},
    Job{"gcc", "gcc -O2 of 150 functions", kTwiceTheHost, "gcc -O2 -o unit unit.c"},
    Job{"node", "node -e 0", kTwiceTheHost, "node -e 0"},
    Job{"pip", "pip install of a local wheel", kTwiceTheHost,
        "python3 -m pip install -q --no-index --disable-pip-version-check --target site "
        "sample-1.0-py3-none-any.whl",
        "rm -r site"},
    Job{"untar", "Untar 3,000 files", std::nullopt, "mkdir out && tar xf tree.tar -C out", "rm -r out"},
    Job{"git", "git status of 3,000 files", std::nullopt, "git -C tree status --short"},
    Job{"execs", "500 execs", std::nullopt, "for i in {1..500}; do /bin/true; done"},
};

Status work(Rig& rig, const Effort& effort, std::vector<Row>& rows) {
  const std::string id = TRY(rig.create());
  std::vector<std::unique_ptr<Baseline>> others;
  if (rig.host) others.push_back(TRY(rig.host->start_on_host(rig.template_digest)));
  if (rig.host && rig.runtime == "gvisor") others.push_back(TRY(rig.baseline()));
  TRY(rig.run(id, shell(kPrepareWork)));
  for (const auto& other : others) {
    TRY(other->ask("restore"));
    TRY(run_bare(*other, shell(kPrepareWork)));
  }
  TRY(rig.await_spares());
  for (size_t job = 0; job < kJobs.size(); ++job) {
    const json::array command = shell(concat("cd work && ", kJobs.at(job).script));
    const json::array undo = shell(concat("cd work && ", kJobs.at(job).undo));
    std::vector<Samples> times(1 + others.size());
    // The first round reads the program from the disk.
    for (size_t round = 0; round <= effort.slow_rounds; ++round) {
      times[0].push_back(TRY(timed([&] { return rig.run(id, command); })));
      TRY(rig.run(id, undo));
      for (size_t other = 0; other < others.size(); ++other) {
        times[1 + other].push_back(TRY(run_bare(*others[other], command)));
        TRY(run_bare(*others[other], undo));
      }
    }
    for (Samples& each : times) each.erase(each.begin());
    rows[job].ours = times[0];
    if (times.size() > 1) rows[job].baseline = times[1];
    if (times.size() < 3) continue;
    rows.push_back({.name = concat(rows[job].name, "_runsc"),
                    .title = concat(kJobs.at(job).title, ", against bare runsc"),
                    .target = Target{1.1},
                    .ours = times[0],
                    .baseline = times[2]});
  }
  return {};
}

}  // namespace

Trial work_trial() {
  Trial trial{.name = "work", .is_quick = false, .measure = work};
  for (const Job& job : kJobs)
    trial.rows.push_back({.name = concat("work_", job.name),
                          .title = concat(job.title, ", against the host"),
                          .target = job.against_host});
  return trial;
}

}  // namespace space::cli::bench
