#include "cluster/directory.h"

#include <gmock/gmock.h>

namespace space::cluster {
namespace {

using ::testing::ElementsAre;

class Placement : public ::testing::Test {
 protected:
  Peer& add(const std::string& id, uint64_t promised_mib) {
    auto node = std::make_shared<Peer>(Peer{.epoch = std::ssize(nodes_) + 1, .id = id});
    node->report = {.status = {.promised_mib = promised_mib, .limit_mib = 10000}, .has_room = true};
    nodes_.push_back(node);
    return *node;
  }

  std::vector<std::string> order(const Demand& demand, const std::map<int64_t, Sent>& sent = {}) const {
    std::vector<std::string> ids;
    for (const PeerPtr& node : rank(nodes_, demand, sent)) ids.push_back(node->id);
    return ids;
  }

 private:
  std::vector<PeerPtr> nodes_;
};

TEST_F(Placement, TheLeastLoadedComesFirstAndWhatWasJustSentCounts) {
  add("a", 1000);
  add("b", 0);
  EXPECT_THAT(order({.memory_mib = 512}), ElementsAre("b", "a"));
  EXPECT_THAT(order({.memory_mib = 512}, {{2, {.sandboxes = 2, .memory_mib = 1024}}}), ElementsAre("a", "b"));
}

TEST_F(Placement, DrainedLostAndStartingNodesGetNothing) {
  add("drained", 0).drained = true;
  add("lost", 0).lost = true;
  add("starting", 0).report.status.state = NodeState::starting;
  add("leaving", 0).report.status.state = NodeState::draining;
  add("busy", 9000);
  EXPECT_THAT(order({.memory_mib = 512}), ElementsAre("busy"));
}

TEST_F(Placement, AWarmSlotWinsUntilItIsTakenOrItsNodeIsFarFuller) {
  add("cold", 0);
  Peer& warm = add("warm", 2000);
  warm.report.warm = {{.template_name = "base", .ready = 1}};
  const Demand demand{.memory_mib = 512, .template_name = "base"};
  EXPECT_THAT(order(demand), ElementsAre("warm", "cold"));
  EXPECT_THAT(order(demand, {{2, {.sandboxes = 1}}}), ElementsAre("cold", "warm"));
  EXPECT_THAT(order({.memory_mib = 1024, .template_name = "base", .resources = {.memory_mib = 1024}}),
              ElementsAre("cold", "warm"));
  warm.report.status.promised_mib = 3000;
  EXPECT_THAT(order(demand), ElementsAre("cold", "warm"));
}

TEST_F(Placement, ANodeThatHasTheSnapshotIsPreferred) {
  add("empty", 0);
  add("maker", 500).report.templates = {"python"};
  EXPECT_THAT(order({.memory_mib = 512, .snapshot_node = "maker"}), ElementsAre("maker", "empty"));
  EXPECT_THAT(order({.memory_mib = 512, .template_name = "python"}), ElementsAre("maker", "empty"));
}

TEST_F(Placement, KeepingMemoryComesBeforeRoomAndRoomBeforeSilence) {
  const runtime::Fingerprint wanted{.runtime = "firecracker", .cpu = "one-0", .host_kernel = "6.8.0-1"};
  add("other-cpu", 0).report.fingerprint = {
      .runtime = "firecracker", .cpu = "two-0", .host_kernel = "6.8.0-1"};
  add("full", 9900).report.fingerprint = wanted;
  Peer& silent = add("silent", 0);
  silent.report.fingerprint = wanted;
  silent.silence = 10s;
  add("fit", 9000).report.fingerprint = {.runtime = "firecracker", .cpu = "one-0", .host_kernel = "6.8.0-2"};
  EXPECT_THAT(order({.memory_mib = 512, .fingerprint = wanted}),
              ElementsAre("fit", "silent", "full", "other-cpu"));
}

TEST_F(Placement, HardwareIsolationGoesToANodeThatHasIt) {
  add("emulated", 0);
  add("kvm", 5000).report.isolation = runtime::Isolation::hardware;
  EXPECT_THAT(order({.memory_mib = 512, .weakest_isolation = runtime::Isolation::hardware}),
              ElementsAre("kvm", "emulated"));
}

TEST_F(Placement, SleepingSandboxesAreSpreadByNumberEvenOverFullNodes) {
  add("many", 0).report.status.sandboxes = 9;
  add("few", 10000).report.status.sandboxes = 2;
  EXPECT_THAT(order({}), ElementsAre("few", "many"));
}

}  // namespace
}  // namespace space::cluster
