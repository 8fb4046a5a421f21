#include "node/node.h"

#include "base/log.h"
#include "node/admission.h"
#include "node/crash_point.h"
#include "node/disk_guard.h"
#include "node/metrics.h"
#include "node/runtime_choice.h"
#include "node/warm_pools.h"

namespace space::node {
namespace {

constexpr Duration kUpkeepPeriod = 500ms;
constexpr Duration kCollectionPeriod = 5min;
constexpr size_t kSandboxesAtOnce = 8;

void for_each_in_parallel(const std::vector<SandboxPtr>& sandboxes,
                          const std::function<void(Sandbox&)>& work) {
  in_parallel(sandboxes.size(), kSandboxesAtOnce, [&](size_t i) { work(*sandboxes[i]); });
}

}  // namespace

Node::Node(const NodeOptions& options, launcher::Launcher& launcher, Network& network, Runtimes runtimes,
           const storage::Pool& pool, storage::SnapshotStore& store, Ledger& ledger)
    : options_(options),
      admission_(std::make_shared<Admission>(store)),
      capacity_(pool, options.memory_overcommit),
      disk_guard_(std::make_shared<DiskGuard>(pool, capacity_)),
      machines_(launcher, network, pool, *disk_guard_, std::move(runtimes)),
      snapshots_(ledger, pool, store, *admission_, options.shared),
      templates_(pool, machines_, snapshots_),
      warm_pools_(std::make_shared<WarmPools>(capacity_, machines_, snapshots_, templates_)),
      metrics_(std::make_shared<Metrics>()),
      services_{ledger,     pool,   capacity_,    *disk_guard_, machines_,   snapshots_,
                templates_, tasks_, *warm_pools_, *metrics_,    *admission_, options.shared},
      next_collection_(after(kCollectionPeriod)) {}

Status Node::start(const templates::BaseImage& image, const Progress& progress) {
  std::vector<SandboxRecord> records = TRY(services_.ledger.undeleted_sandboxes());
  const bool vms_may_live = !TRY(services_.pool.host_restarted());
  std::set<std::string> wanted;
  for (const SandboxRecord& record : records) {
    if (vms_may_live && !record.machine_id.empty() && !machines_.runtimes().all.contains(record.runtime)) {
      return fail(Code::failed_precondition, "sandbox ", record.id, " runs on ", record.runtime,
                  ", which this server cannot use; `space doctor` says why");
    }
    wanted.insert(record.machine_id);
  }
  TRY(machines_.remove_orphans(wanted));

  // A sandbox whose newest snapshot never reached the store, and was lost, falls back along its own line.
  std::map<std::string, std::string> parents;
  for (const SnapshotRecord& snapshot : TRY(services_.ledger.snapshots()))
    parents[snapshot.id] = snapshot.parent_id;
  TRY(snapshots_.load());
  for (SandboxRecord& record : records) {
    if (record.snapshot_id.empty() || snapshots_.find(record.snapshot_id)) continue;
    while (!record.snapshot_id.empty() && !snapshots_.find(record.snapshot_id))
      record.snapshot_id = parents[record.snapshot_id];
    TRY(services_.ledger.save(record, Survives::host_crash));
  }

  // Before the catalog lets go of the snapshots that no runtime here can restore.
  const std::vector<vmm::Runtime*> candidates = TRY(runtimes_to_try(!records.empty()));
  progress("copying the base image into the pool");
  TRY(templates_.install(image));
  TRY(choose_runtime(candidates, progress));
  if (!options_.last_runtime_file.empty()) {
    // A server must start on a full disk too.
    log::if_failed(save_last_runtime(options_.last_runtime_file, machines_.runtime().fingerprint()),
                   "remember the runtime");
  }
  progress("adopting sandboxes");
  TRY(adopt_all(records));

  sandbox_upkeep_.emplace(kUpkeepPeriod, [this] { tend_sandboxes(); });
  snapshot_upkeep_.emplace(1s, [this] { tend_snapshots(); });
  uploads_.emplace(2s, [this] {
    snapshots_.upload_pending();
    templates_.upload_pending();
  });
  return {};
}

Result<std::vector<vmm::Runtime*>> Node::runtimes_to_try(bool has_sandboxes) {
  std::vector<vmm::Runtime*> candidates = machines_.runtimes().candidates;
  if (!options_.runtime_is_auto) return candidates;
  const std::string own_node = services_.shared != nullptr ? services_.shared->node_id() : "";
  bool has_memory_to_keep = has_sandboxes;
  SnapshotRecord newest;
  for (const SnapshotRef& snapshot : snapshots_.select([&](const SnapshotRecord& record) {
         return record.fingerprint && !record.released && record.node_id == own_node;
       })) {
    SnapshotRecord record = snapshot->record();
    has_memory_to_keep = has_memory_to_keep || record.cause != SnapshotCause::of_template;
    if (record.created_at >= newest.created_at) newest = std::move(record);
  }
  // A folder that was restored from a backup, or is older than that file, tells it by its snapshots.
  std::optional<vmm::Fingerprint> last = TRY(read_last_runtime(options_.last_runtime_file));
  if (!last) last = newest.fingerprint;
  if (!last) return candidates;
  std::erase_if(candidates, [&](const vmm::Runtime* runtime) {
    return !may_choose_runtime(runtime->name(), last->runtime, has_memory_to_keep);
  });
  if (!candidates.empty()) return candidates;
  return fail(
      Code::failed_precondition, "this data folder has run on ", last->runtime,
      ", which auto cannot take now; ",
      "`space doctor` says why. Mend that, or name a runtime once with --runtime: under another one, ",
      "suspended sandboxes boot from their disks");
}

Status Node::try_runtime(vmm::Runtime& runtime) {
  machines_.choose(runtime);
  if (disk_guard_->holds_guests()) return fail(Code::disk_full, "the disk is full");
  const Template base = TRY(templates_.resolve("base"));
  const Resources& size = base.origin.resources;
  const auto restore = [&](const SnapshotRef& snapshot) -> Status {
    const MachinePtr machine = TRY(machines_.restore(TRY(snapshots_.files(snapshot)), size, nullptr));
    return machine->greet("", base.origin);
  };
  const SnapshotRef snapshot = TRY(templates_.snapshot(base, size));
  Status restored = restore(snapshot);
  if (restored || snapshot->record().fingerprint == runtime.fingerprint()) return restored;
  log::warning("templates will boot anew, as a snapshot from before this host changed did not run: ",
               restored.error().message);
  templates_.distrust_other_hosts();
  return restore(TRY(templates_.snapshot(base, size)));
}

Status Node::choose_runtime(const std::vector<vmm::Runtime*>& candidates, const Progress& progress) {
  std::vector<std::string> failures;
  for (vmm::Runtime* runtime : candidates) {
    const std::string_view name = runtime->name();
    progress(concat("starting the base template with the runtime ", name));
    const Status works = try_runtime(*runtime);
    if (works) return {};
    // A full disk says nothing of the runtime, and only a server that runs can delete sandboxes.
    if (works.error().code == Code::disk_full || disk_guard_->holds_guests()) {
      log::warning("the runtime ", name, " is untried: ", works.error().message);
      return {};
    }
    failures.push_back(concat(name, ": ", works.error().message));
    log::warning("the runtime ", failures.back());
  }
  return fail(Code::failed_precondition, "no runtime can start a VM here; `space doctor` may say why. ",
              join(failures, "; "));
}

Status Node::adopt_all(const std::vector<SandboxRecord>& records) {
  {
    const std::scoped_lock lock(mutex_);
    for (const SandboxRecord& record : records)
      sandboxes_[record.id] = std::make_shared<Sandbox>(services_, record);
  }
  for_each_in_parallel(all(), [](Sandbox& sandbox) {
    log::if_failed(sandbox.adopt(), "adopt ", sandbox.id());
    if (sandbox.state() == State::deleting)
      log::if_failed(sandbox.finish_removal(sandbox.take_turn()), sandbox.id());
  });
  if (services_.shared != nullptr) return {};
  // A snapshot that was being taken as its sandbox was deleted.
  const auto needs_sandbox = [](const SnapshotRecord& snapshot) {
    return !snapshot.sandbox_id.empty() && !snapshot.label && !snapshot.released;
  };
  for (const SnapshotRef& snapshot : snapshots_.select(needs_sandbox)) {
    if (!find(snapshot->record().sandbox_id)) TRY(snapshots_.release(snapshot));
  }
  return {};
}

void Node::abandon() {
  sandbox_upkeep_.reset();
  for (const SandboxPtr& sandbox : all()) sandbox->abandon();
  snapshots_.stop();
  warm_pools_->stop();
}

void Node::suspend_all() {
  for_each_in_parallel(all(), [](Sandbox& sandbox) {
    const Turn turn = sandbox.take_turn();
    turn.wait();
    if (sandbox.machine()) log::if_failed(sandbox.suspend(turn), "suspend ", sandbox.id());
    sandbox.abandon();  // So that nothing wakes it again.
  });
}

Result<SandboxPtr> Node::add(SandboxRecord record) {
  record.state = State::creating;
  record.machine_id.clear();
  record.snapshot_id.clear();
  record.end_reason.reset();
  record.failure_message.reset();
  record.recovery.reset();
  record.come_back = ComeBack::no;
  record.node_id = services_.shared != nullptr ? services_.shared->node_id() : "";
  record.created_at = record.updated_at = now();
  record.last_use.note(Activity::command, record.created_at);
  record.runtime = machines_.runtime().name();
  record.isolation = machines_.runtime().isolation();
  TRY(admission_->check_start(record.tenant));
  TRY(admission_->check_storage(record.tenant));
  TRY(admission_->admit(record));
  if (const Status saved = services_.ledger.save(record, Survives::server_crash); !saved) {
    admission_->forget(record);
    return Failure(saved.error());
  }
  auto sandbox = std::make_shared<Sandbox>(services_, std::move(record));
  const std::scoped_lock lock(mutex_);
  return sandboxes_[sandbox->id()] = sandbox;
}

Result<SandboxPtr> Node::take_in(SandboxRecord record) {
  const SnapshotRef held = TRY(snapshots_.look_up(record.snapshot_id));
  auto sandbox = std::make_shared<Sandbox>(services_, std::move(record));
  const Status adopted = sandbox->adopt();
  if (!adopted && adopted.error().code == Code::conflict) {
    admission_->forget(sandbox->record());
    return Failure(adopted.error());
  }
  // After any other failure the write may have been made.
  log::if_failed(adopted, "take in ", sandbox->id());
  const std::scoped_lock lock(mutex_);
  return sandboxes_[sandbox->id()] = sandbox;
}

void Node::forget(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  sandboxes_.erase(id);
}

SandboxPtr Node::find(const std::string& id) const {
  const std::scoped_lock lock(mutex_);
  const auto found = sandboxes_.find(id);
  return found == sandboxes_.end() || found->second->state() == State::deleted ? nullptr : found->second;
}

std::vector<SandboxPtr> Node::all() const {
  const std::scoped_lock lock(mutex_);
  std::vector<SandboxPtr> sandboxes;
  sandboxes.reserve(sandboxes_.size());
  for (const auto& [id, sandbox] : sandboxes_) sandboxes.push_back(sandbox);
  return sandboxes;
}

void Node::tend_sandboxes() {
  const Timestamp at = now();
  for (const SandboxPtr& sandbox : all()) {
    sandbox->tend(at);
    if (sandbox->state() != State::deleted) continue;
    const std::scoped_lock lock(mutex_);
    sandboxes_.erase(sandbox->id());
  }
}

void Node::tend_snapshots() {
  // A backup may hold this for long, and the pool must still be able to make room.
  std::unique_lock lock(collect_mutex_, std::try_to_lock);
  if (!lock) return snapshots_.evict();
  const Result<size_t> removed = snapshots_.sweep();
  log::if_failed(removed, "remove snapshots");
  store_has_garbage_ = store_has_garbage_ || removed.value_or(0) > 0;
  snapshots_.evict();
  if (services_.shared != nullptr || !store_has_garbage_ || Steady::now() < next_collection_) return;
  lock.unlock();
  log::if_failed(collect(), "collect the store's garbage");
}

Result<storage::CollectReport> Node::collect() {
  const std::scoped_lock lock(collect_mutex_);
  next_collection_ = after(kCollectionPeriod);
  TRY(snapshots_.sweep());
  crash_point("collect.swept");
  auto report = snapshots_.store().collect();
  store_has_garbage_ = !report;
  return report;
}

}  // namespace space::node
