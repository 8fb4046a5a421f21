// Which node a sandbox should go to.
#pragma once

#include "cluster/peer.h"

namespace space::cluster {

struct Demand {
  uint32_t memory_mib = 0;                          // None for a sandbox that sleeps on.
  std::optional<runtime::Fingerprint> fingerprint;  // Of the memory that it is to restore.
  bool needs_hardware = false;
  std::string snapshot_node;  // The one that made its snapshot, and probably has it still.

  // Of a create from a template.
  std::string tenant;
  std::string template_name;
  snapshots::RequestedResources resources;
};

// What has been sent to a node since its last report.
struct Sent {
  uint64_t sandboxes = 0;
  uint64_t memory_mib = 0;
};

bool can_run(const Peer& node, const Demand& demand);
bool has_room(const Peer& node, const Demand& demand, const Sent& sent = {});

// The nodes that take sandboxes, the best first. Those that cannot run it, then those that have no room, and
// then those that are silent come last.
std::vector<PeerPtr> rank(std::vector<PeerPtr> nodes, const Demand& demand,
                          const std::map<int64_t, Sent>& sent);

}  // namespace space::cluster
