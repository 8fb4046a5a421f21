// The machines that run sandboxes, as an operator sees them: one here, and many in cluster/member.h.
#pragma once

#include "control/database.h"
#include "node/node.h"

namespace space::control {

inline constexpr std::string_view kNodeIdPrefix = "node_";

struct NodeRecord {
  std::string id;
  bool drained = false;
};
BOOST_DESCRIBE_STRUCT(NodeRecord, (), (id, drained))

Status save_node(Database& database, const NodeRecord& record);

enum class NodeState : uint8_t { starting, ready, draining, drained, stopped, lost };
BOOST_DESCRIBE_ENUM(NodeState, starting, ready, draining, drained, stopped, lost)

struct NodeStatus {
  std::string id;
  std::string hostname;
  NodeState state = NodeState::ready;
  std::string runtime;
  uint64_t sandboxes = 0;
  uint64_t active_sandboxes = 0;
  uint64_t promised_mib = 0;
  uint64_t limit_mib = 0;
};
BOOST_DESCRIBE_STRUCT(NodeStatus, (),
                      (id, hostname, state, runtime, sandboxes, active_sandboxes, promised_mib, limit_mib))

// All but its id and its host's name.
NodeStatus status_of(const node::Node& node);
std::string host_name();

// What an operator does with nodes. Safe from any thread. A node is named by its id or its host's name.
class Nodes {
 public:
  enum class MemoryLoss : uint8_t { refuse, accept };

  virtual ~Nodes() = default;

  virtual Result<std::vector<NodeStatus>> list() = 0;
  Result<NodeStatus> get(const std::string& name);
  // It starts nothing more, also after a restart, and runs no sandbox by the time this succeeds.
  virtual Result<NodeStatus> drain(const std::string& name, MemoryLoss loss) = 0;
  virtual Result<NodeStatus> undrain(const std::string& name) = 0;
  // Removes what no snapshot needs any more from their store.
  virtual Result<storage::CollectReport> collect() = 0;
};

// The only one, whose sandboxes have nowhere to go but to sleep.
class LoneNode final : public Nodes {
 public:
  LoneNode(Database& database, node::Node& node) : database_(database), node_(node) {}

  Status load();
  Result<std::vector<NodeStatus>> list() override;
  Result<NodeStatus> drain(const std::string& name, MemoryLoss loss) override;
  Result<NodeStatus> undrain(const std::string& name) override;
  Result<storage::CollectReport> collect() override { return node_.collect(); }

 private:
  Status set_drained(bool drained);

  Database& database_;
  node::Node& node_;
  std::mutex mutex_;
  std::string id_;
};

}  // namespace space::control
