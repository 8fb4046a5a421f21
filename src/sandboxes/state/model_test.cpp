// Seeded walks through all that can happen to sandboxes, with faults, against a model of what each must hold.
#include "base/undo.h"
#include "sandboxes/testing/fake_node.h"

namespace space::sandboxes {
namespace {

using testing::must;

struct Expected {
  State state = State::running;
  std::string memory;
  std::string disk = "blank";
};

class ModelTest : public testing::FakeNodeTest, public ::testing::WithParamInterface<int> {
 protected:
  static constexpr size_t kMostSandboxes = 4;

  size_t below(size_t count) { return random() % count; }
  template <typename Map>
  auto& any_of(Map& map) {
    return *std::next(map.begin(), static_cast<ptrdiff_t>(below(map.size())));
  }

  // Runs `action`, of which one step may fail. Gives whether it was done.
  bool attempt(bool is_allowed, const std::function<Status()>& action) {
    constexpr std::array kSteps{"commit", "capture", "restore", "boot", "pause", "greet", "store"};
    const std::string_view failing = below(3) == 0 ? kSteps.at(below(kSteps.size())) : "";
    std::atomic<size_t> countdown = below(failing == "commit" ? 5 : 1);
    std::atomic<bool> has_failed = false;
    host.on_step([&](std::string_view step) -> Status {
      if (step != failing || countdown-- != 0) return {};
      has_failed = true;
      return fail(Code::timed_out, "a fault at ", step);
    });
    const Status done = action();
    server->chores.wait();
    host.on_step({});
    if (!has_failed) {
      EXPECT_EQ(done.has_value(), is_allowed) << (done ? "" : done.error().message);
    }
    return done.has_value();
  }

  void add_one() {
    const auto* from = !checkpoints.empty() && below(2) == 0 ? &any_of(checkpoints) : nullptr;
    const snapshots::SnapshotRef source =
        from != nullptr ? must(server->snapshots.find(from->first)) : nullptr;
    attempt(model.size() < kMostSandboxes, [&]() -> Status {
      model[TRY(create([](Wish&) {}, source))->id()] = from != nullptr ? from->second : Expected();
      return {};
    });
  }

  void end_its_vm(const std::string& id, Expected& expected) {
    using enum runtime::EndKind;
    const runtime::EndKind kind = std::array{crash, reboot, power_off}.at(below(3));
    const auto end = [&, machine = server->node.find(id)->record().machine_id] { host.end(machine, kind); };
    below(3) == 0 ? restart(end) : end();
    pass(10min);
    expected.state = kind == power_off ? State::stopped : State::running;
    expected.memory.clear();
    const std::optional<Recovery> told = server->node.find(id)->tell_recovery();
    ASSERT_TRUE(told && told->is_untold);
    EXPECT_FALSE(told->files_lost_since);
  }

  void act_on(const std::string id, Expected& expected) {
    Sandbox& sandbox = *server->node.find(id);
    const bool has_vm = expected.state == State::running || expected.state == State::paused;
    switch (below(10)) {
      case 0:
        if (attempt(has_vm, [&] { return sandbox.pause(sandbox.take_turn()); }))
          expected.state = State::paused;
        break;
      case 1:
        if (attempt(expected.state != State::stopped, [&] { return sandbox.suspend(sandbox.take_turn()); }))
          expected.state = State::suspended;
        break;
      case 2:
        if (attempt(true, [&] { return sandbox.stop(sandbox.take_turn(), EndReason::stopped); }))
          expected = {.state = State::stopped, .disk = expected.disk};
        break;
      case 3:
        attempt(true, [&]() -> Status {
          checkpoints[TRY(checkpoint(sandbox, new_id("l")))->id()] = {.memory = expected.memory,
                                                                      .disk = expected.disk};
          return {};
        });
        break;
      case 4:
        if (!checkpoints.empty()) {
          const auto& [snapshot, then] = any_of(checkpoints);
          const snapshots::SnapshotRef to = must(server->snapshots.find(snapshot));
          if (attempt(true, [&] { return sandbox.roll_back(sandbox.take_turn(), to); })) expected = then;
        }
        break;
      case 5:
        if (has_vm) end_its_vm(id, expected);
        break;
      case 6:
        // A removal that has begun is finished unasked.
        attempt(true, [&] { return remove(sandbox); });
        model.erase(id);
        break;
      default:
        if (attempt(true, [&] { return sandbox.wake(sandbox.take_turn()); })) expected.state = State::running;
    }
  }

  // Whatever is left in the store must do without the pool, and without what was deleted.
  void tidy() {
    if (!checkpoints.empty() && below(2) == 0) {
      const std::string id = any_of(checkpoints).first;
      must(server->snapshots.release(must(server->snapshots.find(id))));
      checkpoints.erase(id);
    }
    must(server->snapshots.sweep());
    must(server->collector.collect(kNever));
    for (const snapshots::SnapshotRef& snapshot :
         must(server->snapshots.query({.tenant = "default", .with_released = true}))) {
      if (snapshot->record().durable) must(server->snapshots.purge(snapshot));
    }
  }

  void check_and_work(const std::string& text) {
    std::vector<std::string> machines;
    for (auto& [id, expected] : model) {
      const SandboxPtr sandbox = server->node.find(id);
      ASSERT_TRUE(sandbox);
      ASSERT_EQ(enum_name(sandbox->state()), enum_name(expected.state));
      EXPECT_EQ(must(server->ledger.sandbox("default", id)).state, expected.state);
      if (!sandbox->machine()) continue;
      machines.push_back(sandbox->machine()->id());
      ASSERT_EQ(contents(*sandbox), concat(expected.memory, '/', expected.disk));
      must(host.visit(machines.back(), [&, is_paused = expected.state == State::paused](const auto& guest) {
        EXPECT_EQ(guest.is_paused, is_paused);
      }));
      if (expected.state == State::running)
        work(*sandbox, expected.memory = expected.disk = concat(text, id));
    }
    EXPECT_THAT(host.ids(), ::testing::UnorderedElementsAreArray(machines));
    EXPECT_THAT(must(list_folder(pool.machines())), ::testing::UnorderedElementsAreArray(machines));
    const tenants::Holdings held = must(tenants::holdings_of(database, "default"));
    EXPECT_EQ(held.sandboxes, model.size());
    EXPECT_EQ(held.active_sandboxes, machines.size());
    EXPECT_EQ(held, server->admission.holdings_here("default"));
  }

  std::mt19937 random{static_cast<unsigned>(GetParam())};
  std::map<std::string, Expected> model;
  std::map<std::string, Expected> checkpoints;
};

TEST_P(ModelTest, EverySandboxHoldsWhatItShould) {
  set_quota({.sandboxes = kMostSandboxes});
  objects.at_step = [this] { return host.step("store"); };
  for (int step = 0; step < 120 && !HasFailure(); ++step) {
    SCOPED_TRACE(step);
    if (const size_t choice = below(24); model.empty() || choice < 3) {
      add_one();
    } else if (choice == 3) {
      restart();
    } else if (choice == 4) {
      tidy();
    } else {
      auto& [id, expected] = any_of(model);
      act_on(id, expected);
    }
    pass(11s);
    check_and_work(concat(step));
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, ModelTest, ::testing::Range(0, 6));

}  // namespace
}  // namespace space::sandboxes
