// The machines that run sandboxes, as an operator sees them. This release has one.
#pragma once

#include "control/database.h"
#include "node/node.h"

namespace space::control {

struct NodeRecord {
  std::string id;
  bool drained = false;
};
BOOST_DESCRIBE_STRUCT(NodeRecord, (), (id, drained))

struct NodeStatus {
  NodeRecord record;
  std::string hostname;
  std::string runtime;
  uint64_t sandboxes = 0;
  uint64_t active_sandboxes = 0;
  node::Capacity::Report capacity;
};

// Safe from any thread. A node is named by its id or its host's name.
class Nodes {
 public:
  Nodes(Database& database, node::Node& node) : database_(database), node_(node) {}

  Status load();
  std::vector<NodeStatus> list();
  Result<NodeStatus> get(const std::string& name);
  // It starts nothing more, also after a restart, and its sandboxes are suspended by the time this succeeds.
  Result<NodeStatus> drain(const std::string& name);
  Result<NodeStatus> undrain(const std::string& name);

 private:
  Status save(const NodeRecord& record);

  Database& database_;
  node::Node& node_;
  std::mutex mutex_;
  NodeRecord record_;
};

}  // namespace space::control
