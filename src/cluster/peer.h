// What the rest of a cluster knows of a node.
#pragma once

#include "control/nodes.h"

namespace space::cluster {

struct WarmSlots {
  std::string template_name;
  std::string tenant;
  node::Resources resources;
  uint64_t ready = 0;
};
BOOST_DESCRIBE_STRUCT(WarmSlots, (), (template_name, tenant, resources, ready))

// A node stores one with each renewal of its lease. Other releases read it, so members are only added.
struct NodeReport {
  control::NodeStatus status{.state = control::NodeState::starting};
  std::string address;
  vmm::Isolation isolation = vmm::Isolation::emulated;
  vmm::Fingerprint fingerprint;
  bool has_room = false;  // On its disk, and in its real memory.
  std::vector<WarmSlots> warm;
  std::vector<std::string> templates;  // The names of those that its pool has.
  uint64_t store_revision = 0;         // See SnapshotStore::oldest_revision_in_use.
};
BOOST_DESCRIBE_STRUCT(NodeReport, (),
                      (status, address, isolation, fingerprint, has_room, warm, templates, store_revision))

struct Peer {
  int64_t epoch = 0;
  std::string id;
  bool lost = false;
  bool drained = false;
  int64_t renewed_at = 0;  // By the database's clock, as the next two are.
  Duration silence{};
  Duration lease{};
  NodeReport report;

  bool answers() const {
    const control::NodeState state = report.status.state;
    return !lost && state != control::NodeState::starting && state != control::NodeState::stopped;
  }
  bool takes_sandboxes() const {
    return !lost && !drained && report.status.state == control::NodeState::ready;
  }
  // It has missed several renewals, and is tried last.
  bool is_silent() const { return silence > std::max<Duration>(4s, lease / 3); }
};

using PeerPtr = std::shared_ptr<const Peer>;

}  // namespace space::cluster
