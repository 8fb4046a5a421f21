// The machines that run sandboxes, as an operator sees them: one here, and many in member.h.
#pragma once

#include "db/database.h"
#include "sandboxes/state/node.h"

namespace space::cluster {

inline constexpr std::string_view kNodeIdPrefix = "node_";

struct NodeRecord {
  std::string id;
  bool drained = false;
};
BOOST_DESCRIBE_STRUCT(NodeRecord, (), (id, drained))

Status save_node(db::Database& database, const NodeRecord& record);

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

// This machine, as far as the others and the operator have to do with it.
struct LocalNode {
  sandboxes::Node& node;
  tenants::Admission& admission;
  machines::Capacity& capacity;
  const machines::Machines& machines;

  // All but its id and its host's name.
  NodeStatus status() const;
};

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
  virtual bool is_cluster() const = 0;
};

// The only one, whose sandboxes have nowhere to go but to sleep.
class LoneNode final : public Nodes {
 public:
  LoneNode(db::Database& database, const LocalNode& local) : database_(database), local_(local) {}

  Status load();
  Result<std::vector<NodeStatus>> list() override;
  Result<NodeStatus> drain(const std::string& name, MemoryLoss loss) override;
  Result<NodeStatus> undrain(const std::string& name) override;
  bool is_cluster() const override { return false; }

 private:
  Status set_drained(bool drained);

  db::Database& database_;
  const LocalNode local_;
  std::mutex mutex_;
  std::string id_;
};

}  // namespace space::cluster
