#include "cli/bench/trials.h"

#include <atomic>
#include <cmath>
#include <thread>

#include "cli/output.h"
#include "protocol/network.h"

namespace space::cli::bench {
namespace {

using Rows = std::vector<Row>;

constexpr size_t kForkChildren = 10;
constexpr uint32_t kFreezeMemoryMib = 1024;

// Adds the time of `count` bare restores in a row.
Status restore_bare(Rig& rig, Baseline* bare, Row& row, size_t count = 1) {
  TRY(rig.await_spares());
  settle();
  if (bare == nullptr) return {};
  double total = 0;
  for (size_t i = 0; i < count; ++i) total += TRY(bare->ask("restore"));
  row.baseline.push_back(total);
  TRY(bare->ask("end"));
  settle();
  return {};
}

// Four to the server, of which one goes on to the agent. Like a create, they find the host at rest.
Result<double> time_round_trips(Rig& rig, const std::string& id) {
  settle();
  const Stopwatch stopwatch;
  TRY(rig.api.get(sandbox_path(id) + "/processes"));
  for (int trip = 1; trip < 4; ++trip) TRY(rig.api.get("/healthz"));
  return stopwatch.milliseconds();
}

Status pool_hits(Rig& rig, const Effort& effort, Rows& rows) {
  const auto bare = TRY(rig.baseline());
  if (rig.runtime == "gvisor") rows[1].target = Target{0.15};
  TRY(rig.open_pool());
  for (size_t round = 0; round < effort.starts; ++round) {
    const int64_t hits = TRY(rig.await_pool());
    settle();
    const Stopwatch stopwatch;
    const std::string id = TRY(rig.create());
    rows[0].ours.push_back(stopwatch.milliseconds());
    TRY(rig.run(id, effort.command));
    rows[1].ours.push_back(stopwatch.milliseconds());
    if (TRY(rig.await_pool()) == hits) return fail(Code::conflict, "a create missed the warm pool");
    rows[2].ours.push_back(rows[0].ours.back());
    rows[2].baseline.push_back(TRY(time_round_trips(rig, id)));
    TRY(rig.delete_sandboxes());
    if (!bare) continue;
    settle();
    const double restored = TRY(bare->ask("restore"));
    rows[0].baseline.push_back(restored);
    rows[1].baseline.push_back(restored + TRY(run_bare(*bare, effort.command)));
    TRY(bare->ask("end"));
    if (rig.runtime != "gvisor") continue;
    settle();
    rows[1].baseline.back() = TRY(bare->ask(concat("cold ", json::serialize(effort.command))));
  }
  return {};
}

Status pool_misses(Rig& rig, const Effort& effort, Rows& rows) {
  const auto bare = TRY(rig.baseline());
  for (size_t round = 0; round < effort.starts; ++round) {
    rows[0].ours.push_back(TRY(timed([&] { return rig.create(); })));
    TRY(rig.delete_sandboxes());
    TRY(restore_bare(rig, bare.get(), rows[0]));
  }
  return {};
}

Status creates_with_no_pool(Rig& rig, const Effort& effort, Rows& rows) {
  TRY(rig.delete_pool());
  settle(1s);
  return pool_misses(rig, effort, rows);
}

Status commands(Rig& rig, const Effort& effort, Rows& rows) {
  const auto bare = TRY(rig.baseline());
  const std::string id = TRY(rig.create());
  TRY(rig.run(id, effort.command));
  TRY(rig.await_spares());
  if (bare) {
    TRY(bare->ask("restore"));
    TRY(run_bare(*bare, effort.command));
  }
  for (size_t round = 0; round < effort.commands; ++round) {
    rows[0].ours.push_back(TRY(timed([&] { return rig.run(id, effort.command); })));
    if (bare) rows[0].baseline.push_back(TRY(run_bare(*bare, effort.command)));
  }
  return {};
}

Status rollbacks(Rig& rig, const Effort& effort, Rows& rows) {
  if (rig.runtime == "gvisor") rows[0].target = Target{1.1};
  const std::string id = TRY(rig.create());
  TRY(rig.run(id, effort.command));
  const std::string snapshot = text_at(TRY(rig.act(id, "checkpoint")), "/snapshot_id");
  const auto bare = TRY(rig.baseline(snapshot, rig.size));
  for (size_t round = 0; round < effort.starts; ++round) {
    rows[0].ours.push_back(TRY(timed([&] { return rig.act(id, "rollback", {{"snapshot", snapshot}}); })));
    TRY(restore_bare(rig, bare.get(), rows[0]));
  }
  return {};
}

Status wakes(Rig& rig, const Effort& effort, Rows& rows) {
  if (rig.runtime == "gvisor") rows[0].target = Target{1.1};
  const auto bare = TRY(rig.baseline());
  const std::string id = TRY(rig.create());
  for (size_t round = 0; round < effort.starts; ++round) {
    TRY(rig.act(id, "suspend"));
    settle();
    rows[0].ours.push_back(TRY(timed([&] { return rig.act(id, "wake"); })));
    TRY(restore_bare(rig, bare.get(), rows[0]));
  }
  return {};
}

Status forks(Rig& rig, const Effort& effort, Rows& rows) {
  const auto bare = TRY(rig.baseline());
  const std::string id = TRY(rig.create());
  TRY(rig.act(id, "checkpoint"));
  for (size_t round = 0; round < effort.slow_rounds; ++round) {
    TRY(rig.run(id, effort.command));
    rows[0].ours.push_back(TRY(timed([&] { return rig.act(id, "checkpoint"); })));
    TRY(rig.run(id, effort.command));
    rows[1].ours.push_back(TRY(timed([&] { return rig.act(id, "fork", {{"count", kForkChildren}}); })));
    TRY(rig.delete_sandboxes(1));
    TRY(restore_bare(rig, bare.get(), rows[1], kForkChildren));
  }
  rows[1].target = {.factor = 0.8, .allowance = percentile(rows[0].ours, 50)};
  return {};
}

// The longest that the guest left a second client waiting, while a checkpoint was taken.
Result<double> longest_silence(Rig& rig, const std::string& id) {
  Api prober = TRY(rig.api.another());
  std::atomic<bool> done = false;
  Result<double> longest = 0.0;
  std::jthread probing([&] {
    while (longest && !done) {
      const Result<double> taken =
          timed([&] { return prober.post(sandbox_path(id) + "/files:stat", json::object{{"path", "/"}}); });
      longest = taken ? std::max(*longest, *taken) : taken;
      settle(1ms);
    }
  });
  const Result<json::value> taken = rig.act(id, "checkpoint");
  done = true;
  probing.join();
  TRY(taken);
  return longest;
}

Status freezes(Rig& rig, const Effort& effort, Rows& rows) {
  const json::array fill = shell("head -c 400M /dev/urandom > /dev/shm/data");
  const json::array change = shell("dd if=/dev/urandom of=/dev/shm/data bs=1M count=10 conv=notrunc");
  const std::string id = TRY(rig.create(kFreezeMemoryMib));
  const std::string empty = text_at(TRY(rig.act(id, "checkpoint")), "/snapshot_id");
  const auto bare = TRY(rig.baseline(empty, {rig.size.vcpus, kFreezeMemoryMib}));
  TRY(rig.run(id, fill));
  TRY(longest_silence(rig, id));
  if (bare) {
    TRY(bare->ask("restore"));
    TRY(run_bare(*bare, fill));
    TRY(bare->ask("copy"));
  }
  for (size_t round = 0; round < effort.slow_rounds; ++round) {
    TRY(rig.run(id, change));
    rows[0].ours.push_back(TRY(longest_silence(rig, id)));
    if (!bare) continue;
    TRY(run_bare(*bare, change));
    rows[0].baseline.push_back(TRY(bare->ask("copy")));
  }
  return {};
}

// Fails if the reply has fewer than `bytes`.
Status drain(Api& api, const http::Outgoing& call, size_t bytes) {
  TRY(api.open(call));
  size_t received = 0;
  TRY(api.read_into([&](std::string_view piece) -> Status {
    received += piece.size();
    return {};
  }));
  if (received < bytes) return fail(Code::internal, "only ", received, " of ", bytes, " bytes came");
  return {};
}

Status transfers(Rig& rig, const Effort& effort, Rows& rows) {
  const auto bare = TRY(rig.baseline());
  const std::string id = TRY(rig.create());
  const std::string sandbox = sandbox_path(id);
  const size_t bytes = effort.transfer_mib * kMiB;
  const auto speed = [&](double time) { return static_cast<double>(effort.transfer_mib) * 1000 / time; };
  const http::Outgoing download{.target = sandbox + "/files/content?path=transfer"};
  http::Outgoing upload{
      .method = "PUT", .target = download.target, .headers = {{"Content-Length", concat(bytes)}}};
  upload.produce = [&](const ByteSink& sink) -> Status {
    const std::string piece(kMiB, 'x');
    for (size_t sent = 0; sent < bytes; sent += piece.size()) TRY(sink(piece));
    return {};
  };
  const http::Outgoing stream{
      .method = "POST",
      .target = sandbox + "/commands",
      .headers = {{"Content-Type", "application/json"}, {"Accept", "text/event-stream"}},
      .body = R"({"command": ["cat", "transfer"]})"};
  if (bare) TRY(bare->ask("restore"));
  TRY(rig.await_spares());
  // Or only the server's time would include freeing the last round's file.
  const json::array clear{"rm", "-f", "transfer"};
  for (size_t round = 0; round < effort.slow_rounds; ++round) {
    TRY(rig.run(id, clear));
    if (bare) TRY(run_bare(*bare, clear));
    rows[0].ours.push_back(speed(TRY(timed([&] { return drain(rig.api, upload, 0); }))));
    if (bare) rows[0].baseline.push_back(speed(TRY(bare->ask(concat("upload ", bytes)))));
    rows[1].ours.push_back(speed(TRY(timed([&] { return drain(rig.api, download, bytes); }))));
    if (bare) rows[1].baseline.push_back(speed(TRY(bare->ask(concat("download ", bytes)))));
    rows[2].ours.push_back(speed(TRY(timed([&] { return drain(rig.api, stream, bytes); }))));
    if (bare) rows[2].baseline.push_back(speed(TRY(bare->ask(concat("download ", bytes)))));
  }
  return {};
}

// Some hosts drop what is left in their page cache by themselves, a little at a time.
Result<double> memory_at_rest(Rig& rig) {
  TRY(rig.await_spares());
  double used = TRY(used_memory_mib());
  for (const Deadline deadline = after(3min); Steady::now() < deadline;) {
    settle(15s);
    const double before = std::exchange(used, TRY(used_memory_mib()));
    if (std::abs(before - used) < 5) break;
  }
  return used;
}

Status memory(Rig& rig, const Effort& effort, Rows& rows) {
  TRY(rig.host);
  // A gateway starts with its guest's first packet. This one goes no further than the gateway.
  const json::array touch =
      shell(concat("(: < /dev/tcp/", protocol::kWorkloadLink.host_address, "/53); true"));
  const auto settled_memory = [&]() -> Result<double> {
    TRY(rig.await_spares());
    settle(3s);
    return used_memory_mib();
  };
  const auto count = static_cast<double>(effort.idle_sandboxes);
  // The first suspend stores the template too, and the first gateway loads its code. Neither is a sandbox's
  // own.
  const std::string first = TRY(rig.create());
  TRY(rig.run(first, touch));
  TRY(rig.act(first, "suspend"));
  TRY(rig.delete_sandboxes());
  const auto bare = TRY(rig.baseline());
  double before = TRY(memory_at_rest(rig));
  for (size_t i = 0; i < effort.idle_sandboxes; ++i) {
    TRY(bare->ask("restore"));
    TRY(run_bare(*bare, touch));
  }
  rows[0].baseline = rows[1].baseline = Samples(1, (TRY(settled_memory()) - before) / count);
  TRY(bare->ask("end"));

  before = TRY(memory_at_rest(rig));
  std::vector<std::string> ids;
  for (size_t i = 0; i < effort.idle_sandboxes; ++i) TRY(rig.run(ids.emplace_back(TRY(rig.create())), touch));
  rows[0].ours.push_back((TRY(settled_memory()) - before) / count);
  for (const std::string& id : ids) {
    TRY(rig.act(id, "suspend"));
    TRY(rig.act(id, "wake"));
    TRY(rig.run(id, touch));
  }
  rows[1].ours.push_back((TRY(settled_memory()) - before) / count);
  if (std::min({rows[0].baseline[0], rows[0].ours[0], rows[1].ours[0]}) <= 0)
    return fail(Code::conflict, "something else on this host freed memory meanwhile");
  return {};
}

Row row(std::string name, std::string title, std::optional<Target> target, std::string_view unit = "ms") {
  return {.name = std::move(name), .title = std::move(title), .unit = std::string(unit), .target = target};
}

}  // namespace

std::vector<Trial> all_trials() {
  return {
      {"hit",
       true,
       {row("create_hit", "Create, pool hit", Target{.factor = 0.15, .p99_factor = 0.4}),
        row("create_hit_command", "Create and first command, pool hit", Target{0.35}),
        row("create_hit_trips", "Create, pool hit, against its round trips", Target{1})},
       pool_hits},
      {"miss", true, {row("create_miss", "Create, pool miss", Target{1.1})}, pool_misses},
      {"unpooled",
       false,
       {row("create_unpooled", "Create, no spare slot", std::nullopt)},
       creates_with_no_pool},
      {"command", true, {row("command", "Command round trip", Target{1, 1})}, commands},
      {"rollback", true, {row("rollback", "Rollback", Target{1.3})}, rollbacks},
      {"wake", true, {row("wake", "Wake", Target{1.3})}, wakes},
      {"fork",
       false,
       {row("checkpoint", "Checkpoint", std::nullopt), row("fork", "Fork into 10", Target{0.8})},
       forks},
      {"freeze", false, {row("freeze", "Frozen by a snapshot", Target{0.1})}, freezes},
      {"transfer",
       true,
       {row("upload", "File upload", Target{0.85}, kSpeedUnit),
        row("download", "File download", Target{0.85}, kSpeedUnit),
        row("stream", "Streamed output", Target{0.85}, kSpeedUnit)},
       transfers},
      {"memory",
       false,
       {row("memory_fresh", "Memory of an idle sandbox, fresh", Target{1, 3}, "MiB"),
        row("memory_woken", "Memory of an idle sandbox, woken", Target{1, 3}, "MiB")},
       memory},
      burst_trial(),
      copies_trial(),
      crowd_trial(),
      busy_trial(),
      work_trial(),
  };
}

}  // namespace space::cli::bench
