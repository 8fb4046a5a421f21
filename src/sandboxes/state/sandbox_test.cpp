// Expiry, quotas, retention, recovery and races, on the fake runtime.
#include "sandboxes/testing/fake_node.h"

namespace space::sandboxes {
namespace {

using testing::FailsWith;
using testing::must;
using testing::Stall;

class SandboxTest : public testing::FakeNodeTest {
 protected:
  size_t snapshots_of(const Sandbox& sandbox) {
    return must(server->snapshots.query({.sandbox_id = sandbox.id()})).size();
  }
};

TEST_F(SandboxTest, AnIdleOneSleepsAndACommandWakesIt) {
  const SandboxPtr sandbox = must(create([](Wish& wish) { wish.lifecycle = Lifecycle::standard(); }));
  work(*sandbox, "kept");
  pass(5h);
  EXPECT_EQ(sandbox->state(), State::running);
  pass(2h);
  EXPECT_EQ(sandbox->state(), State::suspended);

  const Sandbox::Use use = must(sandbox->use(Activity::command));
  EXPECT_EQ(contents(*sandbox), "kept/kept");
  auto call = must(use.agent().begin(protocol::StartProcess{
      .id = "p",
      .command = {.argv = {"/bin/echo", "hello"}, .cwd = "/", .user = concat(::geteuid(), ':', ::getegid())},
      .attach = true}));
  must(call.channel().receive(kNever));
  EXPECT_EQ(must(call.channel().receive(kNever)).bytes, "hello\n");
  pass(24h);
  EXPECT_EQ(sandbox->state(), State::running) << "it is in use";
}

TEST_F(SandboxTest, UseDoesNotEndASleepThatWasAskedFor) {
  const SandboxPtr sandbox = must(create([](Wish& wish) { wish.lifecycle = Lifecycle::standard(); }));
  must(sandbox->suspend(sandbox->take_turn()));
  EXPECT_THAT(sandbox->use(Activity::command), FailsWith(Code::conflict, "is suspended"));
}

TEST_F(SandboxTest, StagesFollowEachOther) {
  const SandboxPtr sandbox = must(create([](Wish& wish) {
    wish.lifecycle.stages = {{.after = 1h, .action = IdleAction::pause},
                             {.after = 2h, .action = IdleAction::suspend},
                             {.after = 3h, .action = IdleAction::stop},
                             {.after = 4h, .action = IdleAction::remove}};
  }));
  for (const State next : {State::paused, State::suspended, State::stopped, State::deleted}) {
    pass(61min);
    EXPECT_EQ(sandbox->state(), next);
  }
  EXPECT_EQ(sandbox->record().end_reason, EndReason::idle);
  EXPECT_EQ(snapshots_of(*sandbox), 0);
}

TEST_F(SandboxTest, ATtlEndsItInUseAndAsleepAndAcrossARestart) {
  const auto with_ttl = [](Wish& wish) { wish.ttl_expires_at = now() + 1h; };
  const std::string asleep = must(create(with_ttl))->id();
  must(server->node.find(asleep)->suspend(server->node.find(asleep)->take_turn()));
  restart();
  const SandboxPtr busy = must(create(with_ttl));
  const Sandbox::Use use = must(busy->use(Activity::command));
  pass(30min);
  EXPECT_EQ(server->node.all().size(), 2);
  pass(31min);
  for (const std::string& id : {asleep, busy->id()}) {
    const SandboxRecord record = must(server->ledger.sandbox("default", id));
    EXPECT_EQ(record.state, State::deleted);
    EXPECT_EQ(record.end_reason, EndReason::ttl);
  }
  EXPECT_THAT(host.ids(), ::testing::IsEmpty());
}

TEST_F(SandboxTest, ATermIsNotPutOffByUseAndKeepsASleeperForItsRetention) {
  const SandboxPtr sandbox = must(create(
      [](Wish& wish) { wish.lease = Term{.length = 1h, .action = IdleAction::suspend, .retention = 24h}; }));
  pass(50min);
  must(sandbox->use(Activity::command));
  pass(11min);
  EXPECT_EQ(sandbox->state(), State::suspended);
  pass(23h);
  EXPECT_EQ(sandbox->state(), State::suspended);
  pass(2h);
  EXPECT_EQ(sandbox->state(), State::deleted);
}

TEST_F(SandboxTest, ABurstTakesExactlyItsQuota) {
  set_quota({.sandboxes = 3});
  std::atomic<int> made = 0;
  in_parallel(12, 12, [&](size_t) {
    const Result<SandboxPtr> sandbox = create();
    if (!sandbox) {
      EXPECT_THAT(sandbox, FailsWith(Code::quota_exceeded, "sandboxes"));
    }
    made += sandbox ? 1 : 0;
  });
  EXPECT_EQ(made, 3);
  must(remove(*server->node.all().front()));
  must(create());
}

TEST_F(SandboxTest, ASleeperHoldsNoProcessorAndNeedsOneToWake) {
  const SandboxPtr first = must(create());
  set_quota({.vcpus = first->record().origin.resources.vcpu});
  EXPECT_THAT(create(), FailsWith(Code::quota_exceeded, "vcpus"));
  must(first->suspend(first->take_turn()));
  const SandboxPtr second = must(create());
  EXPECT_THAT(first->wake(first->take_turn()), FailsWith(Code::quota_exceeded, "vcpus"));
  EXPECT_EQ(first->state(), State::suspended);
  must(remove(*second));
  must(first->wake(first->take_turn()));
}

TEST_F(SandboxTest, RollingSnapshotsAreThinnedAndOnlyLabelledOnesOutliveIt) {
  const SandboxPtr sandbox = must(create([](Wish& wish) { wish.rolling = {}; }));
  const std::string labelled = must(checkpoint(*sandbox, "keep"))->id();
  for (int minutes = 0; minutes < 40; ++minutes) {
    work(*sandbox, concat(minutes));
    pass(61s);
  }
  // The checkpoint, the newest ten, and one for each five minutes of the half hour before those.
  EXPECT_THAT(snapshots_of(*sandbox), ::testing::AllOf(::testing::Ge(16), ::testing::Le(19)));
  must(remove(*sandbox));
  must(server->snapshots.sweep());
  must(server->collector.collect(kNever));
  const auto left = must(server->snapshots.query({.tenant = "default", .with_released = true}));
  ASSERT_EQ(left.size(), 1);
  EXPECT_EQ(left[0]->id(), labelled);
}

TEST_F(SandboxTest, OneThatDidNothingGetsNoNewRollingSnapshot) {
  const SandboxPtr sandbox = must(create([](Wish& wish) { wish.rolling = {}; }));
  const auto gets_one = [&] {
    const std::string before = sandbox->head()->id();
    pass(61s);
    return sandbox->head()->id() != before;
  };
  const auto gets_just_one = [&] { return gets_one() && !gets_one(); };
  EXPECT_TRUE(gets_just_one()) << "it is new";
  work(*sandbox, "work");
  EXPECT_TRUE(gets_just_one()) << "it has worked";
  must(sandbox->use(Activity::command));
  EXPECT_TRUE(gets_just_one()) << "it was used";
  must(sandbox->update([](SandboxRecord&) { return Status(); }));
  EXPECT_TRUE(gets_just_one()) << "its settings were changed";
  must(server->snapshots.release(sandbox->head()));
  EXPECT_TRUE(gets_just_one()) << "its newest was deleted";
  must(sandbox->roll_back(sandbox->take_turn(), sandbox->head()));
  EXPECT_TRUE(gets_just_one()) << "it has another VM";
  {
    const Sandbox::Use use = must(sandbox->use(Activity::command));
    EXPECT_TRUE(gets_one() && gets_one()) << "it is in use";
  }
  EXPECT_TRUE(gets_just_one());
  host.writes_unseen = true;
  EXPECT_TRUE(gets_one());
  host.writes_unseen = false;

  const auto refuse = [&](std::string_view refused) {
    host.on_step([refused](std::string_view step) {
      return step == refused ? fail(Code::failed_precondition) : Status();
    });
  };
  refuse("capture");
  work(*sandbox, "more");
  EXPECT_FALSE(gets_one());
  refuse("nothing");
  EXPECT_TRUE(gets_just_one()) << "the last one failed";
  refuse(protocol::GetWorkMark::kVerb);
  EXPECT_TRUE(gets_one() && gets_one()) << "its agent is too old to tell";
}

TEST_F(SandboxTest, RollingSnapshotsFreezeAGuestForAHundredthOfItsTimeAtMost) {
  host.freeze = 2s;
  const SandboxPtr sandbox = must(create([](Wish& wish) { wish.rolling = {}; }));
  for (int seconds = 0; seconds < 600; seconds += 10) {
    work(*sandbox, concat(seconds));
    pass(10s);
  }
  EXPECT_EQ(snapshots_of(*sandbox), 3);
}

TEST_F(SandboxTest, ARollingSnapshotThatWaitsForOthersHoldsUpNoTransition) {
  const SandboxPtr sandbox = must(create([](Wish& wish) { wish.rolling = {}; }));
  std::vector<Turnstile::Pass> others;
  while (others.size() < std::max(std::thread::hardware_concurrency() / 2, 1U))
    others.push_back(server->capacity.admit_background_capture());
  wall_clock_lead = 61s;
  server->node.tend();
  must(sandbox->suspend(sandbox->take_turn()));
  others.clear();
  server->chores.wait();
  EXPECT_EQ(snapshots_of(*sandbox), 1);
  EXPECT_EQ(sandbox->state(), State::suspended);
}

TEST_F(SandboxTest, TheUploadLagIsTheAgeOfTheOldestSnapshotThatIsNotStored) {
  objects.width = 8;
  std::vector<snapshots::SnapshotRef> taken;
  for (int count = 0; count < 6; ++count) {
    const SandboxPtr sandbox = must(create());
    for (int each = 0; each < 2; ++each)
      taken.push_back(must(sandbox->snapshot(sandbox->take_turn(), snapshots::SnapshotCause::rolling)));
    pass(10min);
  }
  EXPECT_EQ(server->node.upload_lag() / 10min, 6);
  server->snapshots.upload_pending();
  EXPECT_EQ(server->node.upload_lag(), 0s);
  for (const snapshots::SnapshotRef& snapshot : taken) EXPECT_TRUE(snapshot->record().durable);
}

TEST_F(SandboxTest, ASnapshotThatManyCreatesNameHasAPoolUntilItGoes) {
  const SandboxPtr source = must(create());
  work(*source, "saved");
  const snapshots::SnapshotRef snapshot = must(checkpoint(*source, "start"));
  must(server->warm_pools.start(2));
  const auto await_waiting_vms = [&](size_t count) {
    const Deadline deadline = after(1min);
    while (host.ids().size() != 1 + count && Steady::now() < deadline) std::this_thread::sleep_for(5ms);
    ASSERT_EQ(host.ids().size(), 1 + count);
  };
  const auto fill_pool = [&] {
    for (int count = 0; count < 3; ++count) must(remove(*must(create([](Wish&) {}, snapshot))));
    await_waiting_vms(2);
  };
  fill_pool();
  EXPECT_THAT(server->warm_pools.list(), ::testing::IsEmpty());
  // One is listed a moment before it is ready.
  bool is_hit = false;
  for (int tries = 0; tries < 20 && !is_hit; ++tries) {
    const std::vector<std::string> waiting = host.ids();
    const SandboxPtr copy = must(create([](Wish&) {}, snapshot));
    is_hit = std::ranges::count(waiting, copy->record().machine_id) == 1;
    EXPECT_EQ(contents(*copy), "saved/saved");
    work(*copy, "changed");
    must(remove(*copy));
    await_waiting_vms(2);
  }
  EXPECT_TRUE(is_hit);

  EXPECT_FALSE(server->warm_pools.empty_those_of("another"));
  EXPECT_TRUE(server->warm_pools.empty_those_of("default"));
  await_waiting_vms(0);
  fill_pool();
  must(server->snapshots.release(snapshot));
  await_waiting_vms(0);
}

TEST_F(SandboxTest, ACollectionKeepsTheSnapshotsThatALaterDatabaseMayKnow) {
  const SandboxPtr sandbox = must(create());
  const std::string known = must(checkpoint(*sandbox, "keep"))->id();
  must(server->store.put({.id = "snap_stray", .domain = "shared", .folder = pool.snapshots() / known}));
  const std::vector<std::string> before = must(server->store.list());
  must(server->collector.collect(kNever));
  EXPECT_EQ(must(server->store.list()), before);
}

TEST_F(SandboxTest, ADeletedSnapshotStaysForTheSandboxThatWouldWakeFromIt) {
  std::string id;
  {
    const SandboxPtr sandbox = must(create());
    id = sandbox->id();
    work(*sandbox, "kept");
    must(sandbox->suspend(sandbox->take_turn()));
    must(server->snapshots.release(sandbox->head()));
  }
  restart();
  must(server->snapshots.sweep());
  must(server->collector.collect(kNever));
  const SandboxPtr sandbox = server->node.find(id);
  must(server->snapshots.purge(sandbox->head()));
  must(sandbox->wake(sandbox->take_turn()));
  EXPECT_EQ(contents(*sandbox), "kept/kept");
}

TEST_F(SandboxTest, OnlyOneThatChoseSoGoesBackToItsSnapshotAfterACrash) {
  for (const RecoverFrom choice : {RecoverFrom::disk, RecoverFrom::snapshot}) {
    const SandboxPtr sandbox = must(create([&](Wish& wish) { wish.recover_from = choice; }));
    work(*sandbox, "old");
    must(checkpoint(*sandbox));
    work(*sandbox, "new");
    host.end(sandbox->record().machine_id, runtime::EndKind::crash);
    pass(0s);
    EXPECT_EQ(contents(*sandbox), choice == RecoverFrom::disk ? "/new" : "old/old");
    EXPECT_EQ(sandbox->recovery().value_or(Recovery()).files_lost_since.has_value(),
              choice == RecoverFrom::snapshot);
  }
}

TEST_F(SandboxTest, OneThatKeepsCrashingIsLeftFailedWithItsDisk) {
  const SandboxPtr sandbox = must(create());
  work(*sandbox, "kept");
  for (int crashes = 0; crashes < 4; ++crashes) {
    ASSERT_EQ(sandbox->state(), State::running);
    host.end(sandbox->record().machine_id, runtime::EndKind::crash);
    pass(0s);
  }
  EXPECT_EQ(sandbox->state(), State::failed);
  must(sandbox->wake(sandbox->take_turn()));
  EXPECT_EQ(contents(*sandbox), "/kept");
}

TEST_F(SandboxTest, ADeadVmsDiskIsNotPassedOverForAnOlderSnapshot) {
  const SandboxRecord before = must(create())->record();
  work(*server->node.find(before.id), "kept");
  restart([&] { host.end(before.machine_id, runtime::EndKind::crash); });
  const SandboxPtr sandbox = server->node.find(before.id);
  EXPECT_THAT(sandbox->stop(sandbox->take_turn(), EndReason::killed),
              FailsWith(Code::conflict, "lost its VM"));
  EXPECT_THAT(checkpoint(*sandbox), FailsWith(Code::conflict, "lost its VM"));
  pass(0s);
  EXPECT_EQ(contents(*sandbox), "/kept");
}

TEST_F(SandboxTest, ARecoveryThatIsStuckSaysWhy) {
  const SandboxPtr sandbox = must(create());
  objects.at_step = []() -> Status { return fail(Code::unavailable, "the store is away"); };
  host.end(sandbox->record().machine_id, runtime::EndKind::power_off);
  pass(0s);
  EXPECT_THAT(sandbox->use(Activity::command), FailsWith(Code::unavailable, "the store is away"));
  objects.at_step = [] { return Status(); };
  for (const Deadline deadline = after(1min); sandbox->state() != State::stopped && Steady::now() < deadline;)
    pass(1min);
  EXPECT_EQ(sandbox->state(), State::stopped);
}

TEST_F(SandboxTest, WritesThatTheHostLostAreToldOfAtAStopAndAfterACrash) {
  for (const bool crashes : {false, true}) {
    const SandboxPtr sandbox = must(create());
    must(write_file(sandbox->machine()->spec().folder / "lost", ""));
    if (crashes) host.end(sandbox->record().machine_id, runtime::EndKind::crash);
    if (!crashes) must(sandbox->stop(sandbox->take_turn(), EndReason::stopped));
    pass(0s);
    const Recovery told = sandbox->recovery().value_or(Recovery());
    EXPECT_TRUE(told.files_lost_since && told.cause.contains("the host lost writes")) << told.cause;
  }
}

TEST_F(SandboxTest, AnExtensionThatIsAcknowledgedHolds) {
  const SandboxPtr sandbox = must(create([](Wish& wish) { wish.ttl_expires_at = now() + 1h; }));
  {
    const Stall stalled(host, "commit", [&] {
      EXPECT_TRUE(sandbox->update([](SandboxRecord& record) {
        record.ttl_expires_at = now() + 5h;
        return Status();
      }));
    });
    wall_clock_lead = 2h;
    server->node.tend();
  }
  pass(0s);
  EXPECT_EQ(sandbox->state(), State::running);
  pass(4h);
  EXPECT_EQ(sandbox->state(), State::deleted);
}

TEST_F(SandboxTest, AFullDiskHoldsItAndItCanStillBeRemoved) {
  const SandboxPtr sandbox = must(create());
  free_bytes = 0;
  while (!sandbox->record().held) pass(1s);
  pass(1s);
  EXPECT_THAT(sandbox->observe(), FailsWith(Code::no_capacity, "is held"));
  EXPECT_TRUE(must(server->ledger.sandbox("default", sandbox->id())).held);
  must(remove(*sandbox));
  EXPECT_THAT(host.ids(), ::testing::IsEmpty());
}

TEST_F(SandboxTest, ARemovalAtAnyStepOfATransitionLeavesNothing) {
  for (const char* step : {"sync", "capture", "pause", "restore", "greet"}) {
    SCOPED_TRACE(step);
    const SandboxPtr sandbox = must(create());
    {
      const Stall stalled(host, step, [&] {
        if (const auto saved = checkpoint(*sandbox)) {
          EXPECT_FALSE(sandbox->roll_back(sandbox->take_turn(), *saved));
        }
      });
      must(sandbox->begin_removal(EndReason::deleted));
    }
    pass(0s);
    EXPECT_EQ(sandbox->state(), State::deleted);
    EXPECT_THAT(host.ids(), ::testing::IsEmpty());
    EXPECT_EQ(snapshots_of(*sandbox), 0);
    EXPECT_EQ(must(tenants::holdings_of(database, "default")), tenants::Holdings());
  }
}

TEST_F(SandboxTest, AWriteThatWaitsForTheDatabaseDelaysNobodyWhoLooks) {
  const SandboxPtr slow = must(create());
  const Stall stalled(host, "commit", [&] { EXPECT_TRUE(slow->pause(slow->take_turn())); });
  EXPECT_EQ(slow->state(), State::running);
  EXPECT_EQ(server->node.find(slow->id()), slow);
  must(slow->use(Activity::command));
  server->node.tend();
  must(create());
}

TEST_F(SandboxTest, AStoreThatDoesNotAnswerDelaysOnlyThoseWhoNeedIt) {
  const SandboxPtr slow = must(create());
  must(checkpoint(*slow));
  objects.at_step = [this] { return host.step("store"); };
  const Stall stalled(host, "store", [&] { EXPECT_TRUE(slow->suspend(slow->take_turn())); });
  const SandboxPtr other = must(create());
  must(other->pause(other->take_turn()));
  EXPECT_EQ(snapshots_of(*slow), 2);
  must(server->snapshots.sweep());
  must(remove(*other));
}

TEST_F(SandboxTest, WithNoThreadToBeHadTransitionsGoOnAndChoresWait) {
  const SandboxPtr ending = must(create([](Wish& wish) { wish.ttl_expires_at = now() + 1h; }));
  const SandboxPtr idle = must(create([](Wish& wish) { wish.lifecycle = Lifecycle::standard(); }));
  host.withhold_threads(true);
  ASSERT_THAT(Tasks().spawn([] {}), FailsWith(Code::no_capacity, "start a thread"));

  const SandboxPtr sandbox = must(create());
  work(*sandbox, "old");
  const snapshots::SnapshotRef saved = must(checkpoint(*sandbox));
  work(*sandbox, "new");
  must(sandbox->suspend(sandbox->take_turn()));
  must(sandbox->wake(sandbox->take_turn()));
  must(sandbox->roll_back(sandbox->take_turn(), saved));
  EXPECT_EQ(contents(*sandbox), "old/old");
  must(remove(*sandbox));
  pass(7h);
  EXPECT_EQ(ending->state(), State::running);
  EXPECT_EQ(idle->state(), State::running);

  host.withhold_threads(false);
  pass(0s);
  EXPECT_EQ(ending->state(), State::deleted);
  EXPECT_EQ(idle->state(), State::suspended);
  EXPECT_THAT(host.ids(), ::testing::IsEmpty());
}

}  // namespace
}  // namespace space::sandboxes
