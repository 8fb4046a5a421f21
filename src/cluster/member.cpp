#include "cluster/member.h"

#include "base/log.h"
#include "node/warm_pools.h"

namespace space::cluster {
namespace {

using control::NodeState;

constexpr size_t kTemplatesReported = 256;
constexpr Duration kJoinTime = 1min;
constexpr Duration kDrainTime = 1h;
constexpr Duration kCollectorWaitTime = 10min;
constexpr std::string_view kSecretsTopic = "secrets/";

}  // namespace

Result<std::unique_ptr<Membership>> Membership::join(const LeaseOptions& options) {
  auto joined = std::make_unique<Membership>();
  // A renewal's patience is short, and a busy host may not meet it at the first try.
  Result<std::unique_ptr<Lease>> lease = Lease::take(options);
  for (const Deadline deadline = after(kJoinTime);
       !lease && lease.error().code == Code::unavailable && Steady::now() < deadline;) {
    std::this_thread::sleep_for(1s);
    lease = Lease::take(options);
  }
  joined->lease = TRY(std::move(lease));
  const control::PostgresOptions fenced{
      .url = options.database_url, .session_settings = {{kEpochSetting, concat(joined->lease->epoch())}}};
  joined->database = TRY(Database::open_postgres(fenced));
  joined->ledger = std::make_unique<Ledger>(*joined->database, *joined->lease);
  joined->directory = std::make_unique<Directory>(*joined->database);
  return joined;
}

Status Membership::open_links(storage::KeyRing& keys) {
  links = TRY(Links::open(*database, keys, *directory));
  others = std::make_unique<Others>(*database, *ledger, *directory, *links);
  return {};
}

Member::Member(Membership& membership, control::Control& control, control::Tenancy& tenancy)
    : moves(*membership.database, control.node, *membership.directory, *membership.links),
      membership_(membership),
      control_(control),
      tenancy_(tenancy),
      reaper_(*membership.database, *membership.ledger, *membership.directory, control),
      store_(*membership.database, *membership.ledger, *membership.lease, *membership.directory,
             control.node.services().snapshots.store()) {
  membership.ledger->take_quotas_from(control.node.services().admission);
  tenancy.nodes = this;
}

Status Member::prepare() {
  control_.node.services().snapshots.store().share();
  TRY(store_.follow());
  duties_.emplace_back(1s, "follow the store's collector", [this] { return store_.follow(); });
  TRY(membership_.directory->refresh());
  const PeerPtr self = membership_.directory->holder_of(membership_.lease->epoch());
  control_.node.services().admission.set_drained(self && self->drained);
  return {};
}

void Member::start() {
  describe_templates();
  log::if_failed(report_now(), "tell the cluster that this node is ready");
  // Twice for each renewal of the lease, since placement goes by the load that a renewal reports.
  chores_.emplace_back(250ms, [this] { describe_self(); });
  chores_.emplace_back(2s, [this] { describe_templates(); });
  chores_.emplace_back(2s, [this] {
    if (const std::unique_lock lock(draining_, std::try_to_lock); lock) moves.rebalance();
  });
  duties_.emplace_back(1s, "watch the other nodes",
                       [this] { return is_withdrawn_ ? Status() : reaper_.look(); });
  duties_.emplace_back(1s, "follow the cluster", [this]() -> Status {
    TRY(catch_up());
    TRY(control_.operations.save_unsaved());
    return moves.take_in_arrivals();
  });
  duties_.emplace_back(30s, "refresh the snapshots",
                       [this] { return control_.node.services().snapshots.refresh_copies(); });
  duties_.emplace_back(5min, "collect the store's garbage", [this] { return store_.collect_if_due(); });
}

Status Member::apply(std::string_view topic) {
  if (topic == "tenant_settings") return tenancy_.reload();
  if (topic == "api_keys") return control_.key_watch.reload();
  if (topic == "templates") return control_.node.templates().reload();
  if (topic == "warm_pools") return control_.warm_pools.reload();
  if (!topic.starts_with(kSecretsTopic)) return {};
  for (const node::SandboxPtr& sandbox : control_.node.all()) {
    if (sandbox->tenant() == topic.substr(kSecretsTopic.size()) && !sandbox->record().network.secrets.empty())
      log::if_failed(control_.egress.gateways().refresh(sandbox->id()), sandbox->id());
  }
  return {};
}

Status Member::catch_up() {
  const std::vector<Row> changed = TRY(membership_.database->query(
      "SELECT topic, revision FROM revisions WHERE revision > $1 ORDER BY revision", {revision_.load()}));
  if (changed.empty()) return {};
  const std::scoped_lock lock(catching_up_);
  for (const Row& row : changed) {
    if (number_in(row, 1) <= revision_) continue;
    TRY(apply(row.at(0)));
    revision_ = number_in(row, 1);
  }
  return {};
}

void Member::describe_self() {
  // Or a report from before a drain could overwrite the one that tells of it.
  const std::scoped_lock lock(describing_);
  const node::Services& services = control_.node.services();
  control::NodeStatus status = control::status_of(control_.node);
  if (is_withdrawn_) status.state = NodeState::stopped;
  const bool has_room = services.capacity.check_spare(0, node::Capacity::Spare::add).has_value();
  std::vector<WarmSlots> warm;
  for (const node::WarmPoolStatus& pool : services.warm_pools.list())
    warm.push_back({pool.settings.template_name, pool.settings.tenant, pool.settings.resources, pool.ready});
  membership_.lease->report([&](NodeReport& report) {
    status.hostname = report.status.hostname;
    report.status = status;
    report.isolation = services.machines.runtime().isolation();
    report.fingerprint = services.machines.runtime().fingerprint();
    report.has_room = has_room;
    report.warm = warm;
  });
}

// Apart from the rest, since it goes through every snapshot and decides only a preference.
void Member::describe_templates() {
  node::Snapshots& snapshots = control_.node.services().snapshots;
  std::set<std::string> names;
  for (const node::SnapshotRef& snapshot : snapshots.select([](const node::SnapshotRecord& record) {
         return record.cause == node::SnapshotCause::of_template && record.fingerprint && !record.released;
       })) {
    if (names.size() < kTemplatesReported && snapshots.is_in_pool(snapshot->id()))
      names.insert(snapshot->record().origin.template_name);
  }
  membership_.lease->report([&](NodeReport& report) { report.templates.assign(names.begin(), names.end()); });
}

Status Member::report_now() {
  describe_self();
  return membership_.lease->renew();
}

void Member::withdraw() {
  is_withdrawn_ = true;
  log::if_failed(report_now(), "tell the cluster that this node stops");
}

Status Member::depart() {
  is_departing_ = true;
  const std::scoped_lock lock(draining_);
  control_.node.services().admission.set_drained(true);
  log::if_failed(report_now(), "tell the cluster that this node drains");
  // The second takes those that were on their way here.
  log::if_failed(moves.move_all(node::ComeBack::with_memory), "drain");
  TRY(moves.take_in_arrivals());
  TRY(moves.move_all(node::ComeBack::with_memory));
  node::Snapshots& snapshots = control_.node.services().snapshots;
  for (const node::SnapshotRef& snapshot : snapshots.select([&](const node::SnapshotRecord& record) {
         return !record.released && !record.sandbox_id.empty() && snapshots.was_made_here(record);
       }))
    log::if_failed(snapshots.make_durable(snapshot), snapshot->id());
  return {};
}

Status Member::drain_self(MemoryLoss loss) {
  const std::scoped_lock lock(draining_);
  if (loss == MemoryLoss::refuse) TRY(moves.check_memory_is_kept());
  TRY(control::save_node(*membership_.database, {.id = membership_.lease->node_id(), .drained = true}));
  control_.node.services().admission.set_drained(true);
  TRY(report_now());
  TRY(moves.move_all(loss == MemoryLoss::accept ? node::ComeBack::in_any_way : node::ComeBack::with_memory));
  return report_now();
}

Status Member::undrain_self() {
  TRY(control::save_node(*membership_.database, {.id = membership_.lease->node_id(), .drained = false}));
  control_.node.services().admission.set_drained(is_departing_);
  return report_now();
}

Result<std::vector<control::NodeStatus>> Member::list() {
  TRY(membership_.directory->refresh());
  std::map<std::string, control::NodeStatus> newest;
  for (const PeerPtr& node : membership_.directory->nodes()) {
    control::NodeStatus& status = newest[node->id] = node->report.status;
    status.id = node->id;
    if (node->lost)
      status = {
          .id = node->id, .hostname = status.hostname, .state = NodeState::lost, .runtime = status.runtime};
  }
  std::vector<control::NodeStatus> all;
  all.reserve(newest.size());
  for (const auto& [id, status] : newest) all.push_back(status);
  return all;
}

Result<control::NodeStatus> Member::set_drained(const std::string& name, bool drained, MemoryLoss loss) {
  const std::string id = TRY(get(name)).id;
  if (const PeerPtr node = membership_.directory->node_named(id)) {
    TRY(membership_.links->call(*node, drained ? "drain" : "undrain", {{"force", loss == MemoryLoss::accept}},
                                kDrainTime));
  } else {
    TRY(control::save_node(*membership_.database, {.id = id, .drained = drained}));
  }
  return get(id);
}

Result<control::NodeStatus> Member::drain(const std::string& name, MemoryLoss loss) {
  return set_drained(name, true, loss);
}

Result<control::NodeStatus> Member::undrain(const std::string& name) {
  return set_drained(name, false, MemoryLoss::refuse);
}

Result<storage::CollectReport> Member::collect() {
  return store_.collect(after(kCollectorWaitTime));
}

}  // namespace space::cluster
