// What the rest of a cluster knows of a node.
#pragma once

#include "cluster/nodes.h"

namespace space::cluster {

struct WarmSlots {
  std::string template_name;
  std::string tenant;
  snapshots::Resources resources;
  uint64_t ready = 0;
};
BOOST_DESCRIBE_STRUCT(WarmSlots, (), (template_name, tenant, resources, ready))

// A node stores one with each renewal of its lease. Other releases read it, so members are only added.
struct NodeReport {
  NodeStatus status{.state = NodeState::starting};
  std::string address;
  runtime::Isolation isolation = runtime::Isolation::emulated;
  runtime::Fingerprint fingerprint;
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
    const NodeState state = report.status.state;
    return !lost && state != NodeState::starting && state != NodeState::stopped;
  }
  bool takes_sandboxes() const { return !lost && !drained && report.status.state == NodeState::ready; }
  // It has missed several renewals, and is tried last.
  bool is_silent() const { return silence > std::max<Duration>(4s, lease / 3); }
};

using PeerPtr = std::shared_ptr<const Peer>;

}  // namespace space::cluster
