// What a node remembers. These are stored as JSON, so members are added with a default and never renamed.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "gateway/policy/policy.h"
#include "node/lifecycle.h"
#include "protocol/messages.h"
#include "templates/build_plan.h"
#include "vmm/vmm.h"

namespace space::node {

inline constexpr std::string_view kSandboxIdPrefix = "sbx_";
inline constexpr std::string_view kSnapshotIdPrefix = "snap_";
// A variable with this value holds, in the guest, the short id of whichever sandbox it is in.
inline constexpr std::string_view kOwnIdValue = "spaceport-own-id";

struct Resources {
  uint32_t vcpu = 1;
  uint32_t memory_mib = 512;
  uint32_t disk_mib = 10240;

  bool operator==(const Resources&) const = default;
};
BOOST_DESCRIBE_STRUCT(Resources, (), (vcpu, memory_mib, disk_mib))

struct RequestedResources {
  std::optional<uint32_t> vcpu;
  std::optional<uint32_t> memory_mib;
  std::optional<uint32_t> disk_mib;

  Resources over(const Resources& defaults) const {
    return {vcpu.value_or(defaults.vcpu), memory_mib.value_or(defaults.memory_mib),
            disk_mib.value_or(defaults.disk_mib)};
  }
};
BOOST_DESCRIBE_STRUCT(RequestedResources, (), (vcpu, memory_mib, disk_mib))

// What a sandbox is made from. Its snapshots carry this on, so that they outlive it.
struct Origin {
  std::string template_name;
  std::string template_digest;
  Resources resources;
  protocol::Environment env;
  std::string default_user;
  std::string default_cwd;
};
BOOST_DESCRIBE_STRUCT(Origin, (), (template_name, template_digest, resources, env, default_user, default_cwd))

enum class State : uint8_t {
  creating,
  stopped,
  starting,
  running,
  pausing,
  paused,
  resuming,
  suspending,
  suspended,
  restoring,
  stopping,
  failed,
  deleting,
  deleted,
};
BOOST_DESCRIBE_ENUM(State, creating, stopped, starting, running, pausing, paused, resuming, suspending,
                    suspended, restoring, stopping, failed, deleting, deleted)

enum class EndReason : uint8_t {
  deleted,
  ttl,
  idle,
  killed,
  stopped,
  runtime_failure,
  create_failed,
  powered_off
};
BOOST_DESCRIBE_ENUM(EndReason, deleted, ttl, idle, killed, stopped, runtime_failure, create_failed,
                    powered_off)

struct RollingPolicy {
  bool enabled = true;
  Duration interval = 60s;
  bool after_each_command = false;
};
BOOST_DESCRIBE_STRUCT(RollingPolicy, (), (enabled, interval, after_each_command))

// Where a sandbox goes on from after a crash: its disk as found, or its newest snapshot's memory and disk.
enum class RecoverFrom : uint8_t { disk, snapshot };
BOOST_DESCRIBE_ENUM(RecoverFrom, disk, snapshot)

// The latest time that a sandbox lost processes or files unasked. Set it with note_recovery.
struct Recovery {
  Timestamp at;
  std::string cause;
  std::string snapshot_id;
  bool memory_restored = false;
  std::optional<Timestamp> files_lost_since;  // None if it kept its disk.
  bool is_untold = false;                     // No client has yet shown it to a user.
};
BOOST_DESCRIBE_STRUCT(Recovery, (), (at, cause, snapshot_id, memory_restored, files_lost_since, is_untold))

struct Exposure {
  uint16_t port = 0;
  bool open = true;
  Timestamp created_at;
  Timestamp updated_at;
};
BOOST_DESCRIBE_STRUCT(Exposure, (), (port, open, created_at, updated_at))

// How its ports are served under their host names.
struct PortSettings {
  bool is_public = false;  // Otherwise a request needs the sandbox's token for ports.
  bool reaches_loopback = true;
  std::vector<uint16_t> tls_ports;
  std::optional<std::string> host_mask;  // In place of the Host header. "${PORT}" is filled in.
};
BOOST_DESCRIBE_STRUCT(PortSettings, (), (is_public, reaches_loopback, tls_ports, host_mask))

// A rollback keeps the present ones, so going back revives nothing.
struct NetworkSettings {
  std::optional<gateway::Policy> policy;  // Without one, the public internet.
  std::vector<std::string> secrets;

  bool may_open_tls() const { return policy || !secrets.empty(); }
};
BOOST_DESCRIBE_STRUCT(NetworkSettings, (), (policy, secrets))

// Whether a sandbox that sleeps only because it had to leave a node is to run again unasked.
enum class ComeBack : uint8_t { no, with_memory, in_any_way };
BOOST_DESCRIBE_ENUM(ComeBack, no, with_memory, in_any_way)

struct SandboxRecord {
  std::string id;
  std::string tenant;
  std::optional<std::string> name;
  json::object metadata;
  Origin origin;
  std::optional<templates::Startup> startup;  // Run after each boot. Without one, its template is asked.
  RequestedResources requested;
  std::optional<std::string> forked_from;

  Lifecycle lifecycle;
  std::optional<Timestamp> ttl_expires_at;
  std::optional<Lease> lease;
  RollingPolicy rolling;
  RecoverFrom recover_from = RecoverFrom::disk;
  std::vector<Exposure> exposures;
  PortSettings ports;
  NetworkSettings network;

  State state = State::creating;
  std::string machine_id;   // Set only once that VM is whole, so any other VM is an orphan.
  std::string snapshot_id;  // The one it last made or came from: where it wakes or recovers.
  std::string runtime;
  vmm::Isolation isolation = vmm::Isolation::emulated;
  std::optional<EndReason> end_reason;
  std::optional<std::string> failure_message;
  std::optional<Recovery> recovery;
  std::optional<std::string> held;  // Why it stands still, though it is `running`.
  std::string node_id;              // Empty on one machine, and between two nodes.
  ComeBack come_back = ComeBack::no;
  bool wakes_on_use = false;  // Nobody asked for its sleep, so nobody need ask for its end.

  LastUse last_use;
  Timestamp created_at;
  Timestamp updated_at;
};
BOOST_DESCRIBE_STRUCT(SandboxRecord, (),
                      (id, tenant, name, metadata, origin, requested, forked_from, lifecycle, ttl_expires_at,
                       lease, rolling, exposures, ports, network, state, machine_id, snapshot_id, runtime,
                       isolation, end_reason, failure_message, recovery, held, node_id, come_back, last_use,
                       created_at, updated_at, startup, recover_from, wakes_on_use))

// How closed a sandbox was. Its snapshots carry this on, so that a copy is no more open unless it asks to be.
struct Confinement {
  std::optional<gateway::Policy> policy;  // Without the rules that give credentials.
  bool has_public_ports = true;

  static Confinement of(const SandboxRecord& sandbox) {
    Confinement kept{sandbox.network.policy, sandbox.ports.is_public};
    if (kept.policy) {
      kept.policy->network_credential_rules.reset();
      kept.policy->header_rules.reset();
    }
    return kept;
  }
};
BOOST_DESCRIBE_STRUCT(Confinement, (), (policy, has_public_ports))

enum class SnapshotCause : uint8_t { of_template, checkpoint, rolling, suspend, stop, fork, crash };
BOOST_DESCRIBE_ENUM(SnapshotCause, of_template, checkpoint, rolling, suspend, stop, fork, crash)

struct SnapshotRecord {
  std::string id;
  std::string tenant;  // Empty for a template that all tenants share.
  std::string sandbox_id;
  std::string parent_id;  // Its nearest ancestor that still exists. It does not need that one.
  SnapshotCause cause = SnapshotCause::checkpoint;
  std::optional<std::string> label;
  Origin origin;
  std::optional<templates::Startup> startup;
  Confinement confinement;
  std::string guest_digest;                     // Of the kernel and agent that its memory holds.
  std::optional<vmm::Fingerprint> fingerprint;  // None if it is a disk alone.
  bool durable = false;                         // In the store. Until then only this boot's pool has it.
  bool released = false;                        // Deleted, as users see it; it goes once nothing needs it.
  bool kept = false;          // Automatic, but never thinned out: it alone has what its sandbox lost.
  uint64_t stored_bytes = 0;  // What it added to the store.
  Timestamp created_at;

  // In a cluster: the node and the lease that made it, and how often it has been edited.
  std::string node_id;
  int64_t epoch = 0;
  uint64_t version = 0;
};
BOOST_DESCRIBE_STRUCT(SnapshotRecord, (),
                      (id, tenant, sandbox_id, parent_id, cause, label, origin, confinement, guest_digest,
                       fingerprint, durable, released, stored_bytes, created_at, node_id, epoch, version,
                       startup, kept))

// What a write must survive.
enum class Survives : uint8_t { server_crash, host_crash };

// Where the records are kept. The control layer has all the SQL.
class Ledger {
 public:
  virtual ~Ledger() = default;

  virtual Status save(const SandboxRecord& record, Survives what) = 0;
  virtual Result<std::vector<SandboxRecord>> undeleted_sandboxes() = 0;

  virtual Status save(const SnapshotRecord& record, Survives what) = 0;
  // In a cluster its children pass to its parent.
  virtual Status erase_snapshot(const std::string& id) = 0;
  virtual Result<std::vector<SnapshotRecord>> snapshots() = 0;
};

}  // namespace space::node
