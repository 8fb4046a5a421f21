#include "base/limits.h"
#include "base/tasks.h"
#include "cli/bench/trials.h"
#include "cli/output.h"

namespace space::cli::bench {
namespace {

constexpr size_t kBurstSandboxes = 50;
// As the default pool's.
constexpr uint32_t kLeastReady = 2;
constexpr uint32_t kMostReady = 8;
constexpr size_t kFewSandboxes = 10;
constexpr size_t kManySandboxes = 200;
constexpr size_t kBusySandboxes = 100;
constexpr double kRollingSeconds = 60;
// A little over the default interval of rolling snapshots.
constexpr Duration kIdleTime = 65s;

// The time for that many bare restores, each with a command, shared out among the processors.
Result<double> start_bare_at_once(Rig& rig, size_t count, const json::array& command) {
  std::vector<std::unique_ptr<Baseline>> bare;
  while (bare.size() < std::min<size_t>(count, std::thread::hardware_concurrency())) {
    TRY(bare.emplace_back(TRY(rig.baseline()))->ask("restore"));
    TRY(bare.back()->ask("end"));
  }
  settle();
  std::vector<double> times(bare.size());
  TRY(until_failure(bare.size(), bare.size(), [&](size_t own) -> Status {
    for (size_t next = own; next < count; next += bare.size()) {
      times[own] += TRY(bare[own]->ask("restore"));
      times[own] += TRY(run_bare(*bare[own], command));
    }
    return {};
  }));
  return std::ranges::max(times);
}

Status bursts(Rig& rig, const Effort& effort, std::vector<Row>& rows) {
  for (size_t round = 0; round < effort.slow_rounds; ++round) {
    TRY(rig.close_pool());
    TRY(rig.set_pool(kLeastReady, kLeastReady));
    TRY(rig.await_pool(kLeastReady));
    settle();
    Samples done(kBurstSandboxes);
    const Stopwatch stopwatch;
    TRY(until_failure(done.size(), done.size(), [&](size_t i) -> Status {
      Api client = TRY(rig.api.another());
      TRY(run_through(client, TRY(rig.create_through(client, rig.of_template(rig.size.memory_mib))),
                      effort.command));
      done[i] = stopwatch.milliseconds();
      return {};
    }));
    rows[0].ours.push_back(percentile(done, 100));
    rows[1].ours.push_back(percentile(done, 50));
    rows[1].baseline.push_back(percentile(done, 100));

    TRY(rig.close_pool());
    const Stopwatch refill;
    TRY(rig.set_pool(kMostReady, kMostReady));
    while (TRY(rig.ready_in_pool()) < kMostReady && refill.milliseconds() < 60'000) settle(10ms);
    rows[2].ours.push_back(refill.milliseconds());
    TRY(rig.await_pool(kMostReady));
    TRY(rig.delete_sandboxes());
    TRY(rig.close_pool());
    if (!rig.host) continue;
    rows[0].baseline.push_back(TRY(start_bare_at_once(rig, kBurstSandboxes, effort.command)));
    rows[2].baseline.push_back(TRY(start_bare_at_once(rig, kMostReady, effort.command)));
  }
  return {};
}

Status copies(Rig& rig, const Effort& effort, std::vector<Row>& rows) {
  const std::string source = TRY(rig.create());
  TRY(rig.run(source, effort.command));
  const json::object copy{{"snapshot", text_at(TRY(rig.act(source, "checkpoint")), "/snapshot_id")}};
  for (size_t count = 0; count < kMostReady; ++count) TRY(rig.create_through(rig.api, copy));
  TRY(rig.open_pool());
  const auto sample = [&](const json::object& body, Samples& created, Samples& ran) -> Status {
    TRY(rig.delete_sandboxes(1));
    TRY(rig.await_pool());
    // No route shows a snapshot's pool.
    settle(1s);
    const Stopwatch stopwatch;
    const std::string id = TRY(rig.create_through(rig.api, body));
    created.push_back(stopwatch.milliseconds());
    TRY(rig.run(id, effort.command));
    ran.push_back(stopwatch.milliseconds());
    return {};
  };
  for (size_t round = 0; round < effort.starts / 2; ++round) {
    TRY(sample(copy, rows[0].ours, rows[1].ours));
    TRY(sample(rig.of_template(rig.size.memory_mib), rows[0].baseline, rows[1].baseline));
  }
  return {};
}

Result<size_t> count_snapshots(Rig& rig, std::span<const std::string> ids) {
  size_t count = 0;
  for (const std::string& id : ids)
    count += value_at(TRY(rig.api.get(sandbox_path(id) + "/snapshots")), "/data").as_array().size();
  return count;
}

Status crowd(Rig& rig, const Effort& effort, std::vector<Row>& rows) {
  const std::string used = TRY(rig.create());
  std::vector<std::string> idle;
  for (const auto& [wanted, medians, slowest] :
       {std::tuple(kFewSandboxes, &rows[0].baseline, &rows[1].baseline),
        std::tuple(kManySandboxes, &rows[0].ours, &rows[1].ours)}) {
    while (idle.size() + 1 < wanted) idle.push_back(TRY(rig.create()));
    // Each takes its first rolling snapshot whatever it has done.
    for (const Deadline deadline = after(10 * kIdleTime); TRY(count_snapshots(rig, idle)) < idle.size();
         settle(5s)) {
      if (Steady::now() > deadline) return fail(Code::timed_out, "the first rolling snapshots did not come");
    }
    settle(5s);
    for (size_t round = 0; round < effort.commands; ++round) {
      settle(50ms);
      medians->push_back(TRY(timed([&] { return rig.run(used, effort.command); })));
    }
    slowest->push_back(percentile(*medians, 99));
  }
  const size_t snapshots = TRY(count_snapshots(rig, idle));
  const double seconds = rig.host ? TRY(rig.host->server_cpu_seconds()) : 0;
  settle(kIdleTime);
  if (rig.host) {
    rows[2].ours.push_back((TRY(rig.host->server_cpu_seconds()) - seconds) * 100 / (kIdleTime / 1s));
  } else {
    rows[2].problem = rig.host.error().message;
  }
  rows[3].ours.push_back(static_cast<double>(TRY(count_snapshots(rig, idle)) - snapshots));
  return {};
}

Result<double> upload_lag_seconds(Rig& rig) {
  constexpr std::string_view kSample = "\nspaceport_snapshot_upload_lag_seconds ";
  TRY(rig.api.open({.target = "/metrics"}));
  const std::string metrics = TRY(rig.api.read_body(16 * kMiB));
  const size_t at = metrics.find(kSample);
  if (at == std::string::npos) return fail(Code::not_found, "the server has no metric of its uploads");
  return std::strtod(&metrics[at + kSample.size()], nullptr);
}

Status busy_crowd(Rig& rig, const Effort& effort, std::vector<Row>& rows) {
  // It adds 32 KiB of random data a second, and starts no process: that alone would fill two processors.
  const json::array work{"python3", "-Sc", R"(
import os, time
if os.fork(): os._exit(0)
with open("log", "ab", 0) as log:
    while log.write(os.urandom(65536)): time.sleep(2))"};
  const std::string used = TRY(rig.create());
  const auto time_commands = [&](Samples& into, Duration span) -> Status {
    for (const Deadline end = after(span); Steady::now() < end; settle(250ms)) {
      into.push_back(TRY(timed([&] { return rig.run(used, effort.command); })));
      rows[0].ours[0] = std::max(rows[0].ours[0], TRY(upload_lag_seconds(rig)));
    }
    return {};
  };
  rows[0].ours = {0};
  TRY(time_commands(rows[3].baseline, 5s));
  std::vector<std::string> busy;
  while (busy.size() < kBusySandboxes) TRY(rig.run(busy.emplace_back(TRY(rig.create())), work));
  const Timestamp began = now();
  TRY(time_commands(rows[3].ours, 2 * kIdleTime));

  std::map<int64_t, double> taken_by_second;
  Samples counts;
  for (const std::string& id : busy) {
    double& count = counts.emplace_back();
    for (const json::value& snapshot : TRY(rig.api.list(sandbox_path(id) + "/snapshots"))) {
      const Timestamp at = TRY(parse_rfc3339(text_at(snapshot, "/created_at")));
      if (at < began || at > began + (2 * kIdleTime)) continue;
      ++count;
      ++taken_by_second[at.time_since_epoch() / 1s];
    }
    const json::value log =
        TRY(rig.api.post(sandbox_path(id) + "/files:stat", json::object{{"path", "log"}}));
    if (const int64_t bytes = number_at(log, "/entry/size_bytes"); std::cmp_less(bytes, 2 * kMiB))
      return fail(Code::conflict, "the host is too slow: a sandbox wrote only ", bytes, " bytes");
  }
  // With nothing to upload, the lag would say nothing.
  if (percentile(counts, 50) == 0) return fail(Code::conflict, "most sandboxes got no snapshot");
  rows[1].ours = {percentile(counts, 50)};
  rows[4].ours = {std::ranges::min(counts)};
  rows[2].ours = {0};
  for (const auto& [second, taken] : taken_by_second) rows[2].ours[0] = std::max(rows[2].ours[0], taken);
  return {};
}

}  // namespace

Trial burst_trial() {
  return {"burst",
          false,
          {{.name = "burst_last", .title = "50 at once, to the last first command", .target = Target{0.7}},
           {.name = "burst_median", .title = "Their median, against their last", .target = Target{0.6}},
           {.name = "refill", .title = "Filling a pool with 8"}},
          bursts};
}

Trial copies_trial() {
  return {
      "copies",
      false,
      {{.name = "create_copy", .title = "Create from a snapshot, against a pool hit", .target = Target{1.1}},
       {.name = "create_copy_command", .title = "The same, and a first command"}},
      copies};
}

Trial crowd_trial() {
  return {"crowd",
          false,
          {{.name = "crowd_command", .title = "Command among 200 idle, against 10", .target = Target{1.2}},
           {.name = "crowd_command_p99", .title = "The same, p99", .target = Target{2}},
           {.name = "crowd_cpu",
            .title = "Server's share of a core, 200 idle",
            .unit = "%",
            .target = Target{0, 2}},
           {.name = "crowd_snapshots",
            .title = "Their new snapshots in 65 s",
            .unit = "",
            .target = Target{0, 0}}},
          crowd};
}

Trial busy_trial() {
  return {"busy",
          false,
          {{.name = "busy_lag",
            .title = "Longest lag of uploads, 100 busy",
            .unit = "s",
            .target = Target{0, kRollingSeconds}},
           {.name = "busy_snapshots", .title = "Snapshots of each in 130 s, median", .unit = ""},
           {.name = "busy_peak", .title = "Most snapshots in one second", .unit = ""},
           {.name = "busy_command", .title = "Command among them, against none"},
           {.name = "busy_fewest", .title = "The fewest snapshots of one", .unit = ""}},
          busy_crowd};
}

}  // namespace space::cli::bench
