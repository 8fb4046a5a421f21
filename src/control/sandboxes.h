// What a tenant may do with sandboxes. Another tenant's is not_found.
#pragma once

#include "control/api_keys.h"
#include "control/networks.h"
#include "control/operations.h"
#include "control/sql_ledger.h"
#include "node/node.h"

namespace space::control {

struct CreateRequest {
  // One of these two.
  std::optional<std::string> template_reference;
  std::optional<std::string> snapshot_id;

  std::optional<std::string> name;
  protocol::Environment env;
  json::object metadata;
  node::RequestedResources resources;
  node::Lifecycle lifecycle = node::Lifecycle::standard();
  node::RollingPolicy rolling;
  node::RecoverFrom recover_from = node::RecoverFrom::disk;
  std::optional<Duration> ttl;
  std::optional<node::Lease> lease;
  node::PortSettings ports;
  node::NetworkSettings network;
  // Whether the caller has said what it may reach, and who may reach its ports. If not, a snapshot's holds.
  bool states_egress = false;
  bool states_port_access = false;
  bool require_hardware_isolation = false;
};

struct UpdateRequest {
  std::optional<json::object> metadata;
  std::optional<node::RequestedResources> resources;
  std::optional<node::Lifecycle> lifecycle;
  // An empty inner value goes back to the default.
  std::optional<std::optional<gateway::Policy>> network_policy;
};

struct ForkRequest {
  uint32_t count = 1;
  std::optional<Duration> ttl;                 // By default a child ends when its parent would have.
  std::optional<node::RollingPolicy> rolling;  // By default its parent's.
  std::optional<Duration> lease_length;
};

// Who asks for an operation, and the id that it is to have.
struct Order {
  Principal principal;
  std::string operation_id;
};

// Whatever can be refused at once is; the rest fails in the operation.
class Sandboxes {
 public:
  Sandboxes(node::Node& node, SqlLedger& ledger, Operations& operations, Networks& networks,
            EgressLog& egress_log, Fleet* fleet = nullptr)
      : node_(node),
        ledger_(ledger),
        operations_(operations),
        networks_(networks),
        egress_log_(egress_log),
        fleet_(fleet) {}

  Result<node::SandboxPtr> find(const Principal& principal, const std::string& id) const;
  Result<node::SandboxRecord> describe(const Principal& principal, const std::string& id,
                                       bool include_deleted);
  Result<std::vector<node::SandboxRecord>> list(const Principal& principal, const SandboxFilter& filter);

  Result<Operation> create(const Order& order, const CreateRequest& request);
  Result<Operation> update(const Order& order, const std::string& id, const UpdateRequest& request);
  // For the actions that take no argument.
  Result<Operation> act(const Order& order, const std::string& id, Action action);

  Result<node::SandboxRecord> set_ttl(const Principal& principal, const std::string& id, Duration ttl);
  Result<node::SandboxRecord> set_idle_timeout(const Principal& principal, const std::string& id,
                                               Duration timeout);
  Result<node::Exposure> set_port_open(const Principal& principal, const std::string& id, uint16_t port,
                                       bool open);

  // Snapshots
  Result<Operation> checkpoint(const Order& order, const std::string& id,
                               const std::optional<std::string>& label, bool with_memory = true);
  Result<Operation> roll_back(const Order& order, const std::string& id, const std::string& id_or_label);
  Result<Operation> fork(const Order& order, const std::string& id, const ForkRequest& request);
  Result<Operation> set_rolling(const Order& order, const std::string& id, const node::RollingPolicy& policy);
  // A label is looked for among the snapshots of the sandbox, if one is given, and otherwise among all.
  Result<node::SnapshotRef> find_snapshot(const Principal& principal,
                                          const std::optional<std::string>& sandbox_id,
                                          const std::string& id_or_label) const;
  // Newest first.
  Result<std::vector<node::SnapshotRecord>> snapshots(const Principal& principal,
                                                      const std::optional<std::string>& sandbox_id) const;
  Status delete_snapshot(const node::SnapshotRef& snapshot);

  // Starts one child of a fork on this node.
  Status start_child(node::SandboxRecord record, const node::SnapshotRef& from);

  // Ends the operations that an earlier server left unfinished.
  Status settle_operations();

 private:
  using Transition = std::move_only_function<Result<Outcome>(node::Sandbox&, node::Turn&)>;

  Result<Operation> start(const Order& order, const node::SandboxPtr& sandbox, Action action,
                          Transition transition);
  Status start_child_on(const std::string& node_id, const node::SandboxRecord& record,
                        const node::SnapshotRef& from);

  node::Node& node_;
  SqlLedger& ledger_;
  Operations& operations_;
  Networks& networks_;
  EgressLog& egress_log_;
  Fleet* fleet_;
};

}  // namespace space::control
