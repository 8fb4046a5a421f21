#include "control/template_builds.h"

#include "base/ids.h"
#include "base/log.h"
#include "base/undo.h"
#include "control/egress.h"
#include "control/live_build.h"
#include "control/of_lease.h"
#include "control/rules.h"
#include "control/templates.h"
#include "node/admission.h"
#include "node/builder.h"
#include "node/node.h"
#include "templates/limits.h"

namespace space::control {
namespace {

using LivePtr = std::shared_ptr<LiveBuild>;
using Shelf = templates::BuildCache::Shelf;

constexpr Duration kCacheTrimPeriod = 10s;
constexpr Duration kBuildsStopTime = 15s;
constexpr uint64_t kRoomCheckBytes = 64 * kMiB;

Failure server_stopped() {
  return fail(Code::unavailable, "the server stopped before the build ended; start it again");
}

std::string owner_of(const Build& build) {
  return build.target.shared ? "" : build.tenant;
}

// Older versions that no tag names make room for it.
Status add_version(node::TemplateRecord& record, const BuildTarget& target, node::TemplateVersion version) {
  const std::string digest = version.origin.template_digest;
  if (const node::TemplateVersion* same = record.version(node::TemplateReference(concat('@', digest)))) {
    version.disk_snapshot_id = same->disk_snapshot_id;
    std::vector<std::string>& earlier = version.earlier_build_ids = same->earlier_build_ids;
    earlier.push_back(same->build_id);
    if (earlier.size() > limits::kBuildsOfVersion) earlier.erase(earlier.begin());
  }
  std::erase_if(record.versions, [&](const auto& other) { return other.origin.template_digest == digest; });
  record.versions.push_back(std::move(version));
  if (target.description) record.description = *target.description;
  TRY(point_tags(record, target.tags, digest));
  TRY(add_aliases(record, target.aliases));
  const auto is_untagged = [&](const auto& other) {
    return !is_tagged(record, other.origin.template_digest);
  };
  while (std::cmp_greater(std::ranges::count_if(record.versions, is_untagged), limits::kUntaggedVersions))
    record.versions.erase(std::ranges::find_if(record.versions, is_untagged));
  return {};
}

Status check_target(const Principal& principal, const BuildTarget& target,
                    const node::TemplateCatalog& catalog) {
  TRY(check_template_name("name", target.name));
  if (target.shared && !principal.is_operator)
    return fail(Code::forbidden, "only an operator can build a shared template");
  TRY(check_text("description", target.description.value_or(""), limits::kTemplateDescriptionBytes));
  TRY(check_resources(target.resources.over({}), kMiB));
  if (target.min_free_disk_mib.value_or(0) > limits::kMaxDiskMib)
    return invalid_field("min_free_disk_mib", concat("must be at most ", limits::kMaxDiskMib));
  node::TemplateRecord trial{.tenant = target.shared ? "" : principal.tenant, .name = target.name};
  TRY(point_tags(trial, target.tags, ""));
  TRY(add_aliases(trial, target.aliases));
  return catalog.check_names(trial);
}

}  // namespace

class TemplateBuilds::State {
 public:
  State(Database& all_records, Egress& all_egress, node::Node& local_node)
      : database(all_records), egress(all_egress), local(local_node) {}

  Status save(const StoredBuild& stored) {
    const Build& build = stored.build;
    return database.execute(
        "INSERT INTO template_builds VALUES ($1, $2, $3, $4, $5) "
        "ON CONFLICT (id) DO UPDATE SET ended_at = $4, record = $5",
        {build.id, build.tenant, build.target.name, build.ended_at.value_or(Timestamp()),
         encode_json(stored)});
  }

  Result<LivePtr> find(const Principal& principal, const std::string& id) {
    {
      const std::scoped_lock lock(mutex);
      const auto found = live.find(id);
      if (found != live.end() && found->second->build().tenant == principal.tenant) return found->second;
    }
    return std::make_shared<LiveBuild>(TRY(database.record<StoredBuild>(
        concat("build '", id, "'"), "SELECT record FROM template_builds WHERE id = $1 AND tenant = $2",
        {id, principal.tenant})));
  }

  std::vector<LivePtr> unfinished() {
    const std::scoped_lock lock(mutex);
    std::vector<LivePtr> all;
    all.reserve(live.size());
    for (const auto& [id, build] : live) all.push_back(build);
    return all;
  }

  // It is stored before anybody sees that it has ended.
  void finish(LiveBuild& build, const Status& outcome) {
    StoredBuild stored = build.stored();
    Build& ended = stored.build;
    ended.state = BuildState::ready;
    ended.ended_at = now();
    if (!outcome) {
      const bool was_cancelled = build.cancelled.stop_requested() && !is_stopping;
      ended.state = was_cancelled ? BuildState::cancelled : BuildState::failed;
      ended.error = was_cancelled ? Error{Code::conflict, "the build was cancelled"} : outcome.error();
      if (is_stopping) ended.error = server_stopped().error();
    }
    log::if_failed(save(stored), ended.id);
    build.edit([&](Build& each) { each = ended; });
    const std::scoped_lock lock(mutex);
    live.erase(ended.id);
  }

  // False if it has started.
  bool finish_if_waiting(LiveBuild& build, const Failure& failure) {
    const std::scoped_lock lock(build.starting);
    if (build.build().state != BuildState::waiting) return false;
    finish(build, failure);
    return true;
  }

  void cancel(LiveBuild& build) {
    build.cancelled.request_stop();
    if (!finish_if_waiting(build, fail(Code::conflict, "cancelled")))
      build.progress(UINT64_MAX, after(10min));
  }

  Status publish(LiveBuild& build, const node::TemplateVersion& version) {
    const Build described = build.build();
    node::TemplateCatalog& catalog = local.services().templates;
    if (build.cancelled.stop_requested()) return fail(Code::conflict, "cancelled");
    TRY(catalog.change(owner_of(described), described.target.name, [&](node::TemplateRecord& record) {
      return add_version(record, described.target, version);
    }));
    build.edit([&](Build& each) { each.digest = version.origin.template_digest; });
    return {};
  }

  // Each tenant has turns of its own, so that one's long list holds up nobody else.
  Status run_in_turn(const LivePtr& build, const node::BuildJob& job) {
    const size_t at_once = std::max(4U, std::thread::hardware_concurrency());
    std::unique_lock lock(mutex);
    size_t& count = running[job.network.tenant];
    if (!turn_ended.wait(lock, job.stop, [&] { return count < at_once; }))
      return fail(Code::conflict, "cancelled");
    ++count;
    lock.unlock();
    const Undo end_turn([&] {
      const std::scoped_lock ending(mutex);
      --count;
      turn_ended.notify_all();
    });
    build->edit([](Build& each) { each.state = BuildState::building; });
    return builder->build(job);
  }

  Status launch(const LivePtr& build, templates::BuildPlan plan, std::optional<gateway::Policy> policy) {
    const Build described = build->build();
    TRY(templates::check_plan(plan));
    TRY(context(gateway::Rules::compile(TRY(egress.rules_of(described.tenant, {.policy = policy}))),
                "network_policy"));
    node::BuildJob job{.id = described.id,
                       .owner = owner_of(described),
                       .name = described.target.name,
                       .tags = described.target.tags,
                       .plan = std::move(plan),
                       .network = {described.tenant, std::move(policy)},
                       .resources = described.target.resources,
                       .min_free_disk_mib = described.target.min_free_disk_mib,
                       .lazy = described.target.lazy,
                       .stop = build->cancelled.get_token()};
    job.log = [build](std::string_view line) { build->log(line); };
    job.reached = [build](std::optional<uint32_t> stage, std::optional<uint32_t> step) {
      build->edit([&](Build& each) { std::tie(each.stage, each.step) = std::tuple(stage, step); });
    };
    job.publish = [this, build](const node::TemplateVersion& version) { return publish(*build, version); };
    TRY(builder->prepare(job));
    build->edit([](Build& each) { each.state = BuildState::queued; });
    return tasks.spawn([this, build, ready = std::move(job)]() mutable {
      const Status outcome = run_in_turn(build, ready);
      ready.scratch.reset();
      finish(*build, outcome);
    });
  }

  Database& database;
  Egress& egress;
  node::Node& local;
  std::optional<node::Builder> builder;
  uint64_t max_upload_bytes = 0;
  std::atomic<bool> is_stopping = false;

  std::mutex mutex;
  std::map<std::string, LivePtr> live;
  std::map<std::string, size_t> running;
  std::condition_variable_any turn_ended;
  std::optional<Periodic> trimming;
  Tasks tasks;
};

TemplateBuilds::TemplateBuilds(Database& database, Egress& egress, node::Node& node)
    : state_(std::make_unique<State>(database, egress, node)) {}

TemplateBuilds::~TemplateBuilds() = default;

Status TemplateBuilds::load(const templates::ImportOptions& options) {
  state_->max_upload_bytes = options.max_image_mib * kMiB;
  const node::Builder& builder = state_->builder.emplace(
      state_->local.services(), TRY(templates::Registries::make(options)), state_->max_upload_bytes);
  TRY(builder.cache().clear_scratch());
  TRY(fail_unfinished(std::nullopt));
  state_->trimming.emplace(kCacheTrimPeriod,
                           [&builder] { log::if_failed(builder.cache().trim(), "trim the builds' cache"); });
  return {};
}

Status TemplateBuilds::fail_unfinished(std::optional<int64_t> lost_epoch) {
  const std::string sql =
      "SELECT record FROM template_builds WHERE ended_at = 0" + of_lease(state_->database, lost_epoch);
  for (StoredBuild& stored : TRY(state_->database.records<StoredBuild>(sql))) {
    LiveBuild left(std::move(stored));
    state_->finish(left, server_stopped());
  }
  return {};
}

void TemplateBuilds::stop() {
  state_->is_stopping = true;
  for (const LivePtr& build : state_->unfinished()) build->cancelled.request_stop();
  state_->tasks.wait(after(kBuildsStopTime));
}

Status TemplateBuilds::forget_old() {
  for (const LivePtr& build : state_->unfinished()) {
    if (now() - build->build().created_at > limits::kBuildWaitingTime)
      state_->finish_if_waiting(*build, fail(Code::timed_out, "the build was never started"));
  }
  return state_->database.execute("DELETE FROM template_builds WHERE ended_at > 0 AND ended_at < $1",
                                  {now() - limits::kHistoryTime});
}

Status TemplateBuilds::purge(const std::string& tenant) {
  for (const LivePtr& build : state_->unfinished()) {
    if (build->build().tenant == tenant) state_->cancel(*build);
  }
  return templates::BuildCache(state_->local.services().pool).purge(tenant);
}

bool TemplateBuilds::has_upload(const Principal& principal, std::string_view hash) {
  return state_->builder->cache().has(principal.tenant, Shelf::uploads, hash);
}

Status TemplateBuilds::upload(const Principal& principal, std::string_view hash, const Source& source) {
  TRY(check_text("hash", hash, limits::kUploadHashBytes));
  const templates::BuildCache& cache = state_->builder->cache();
  const templates::BuildCache::Scratch scratch = TRY(cache.scratch());
  const fs::path path = scratch.new_path();
  const Fd file = TRY(open_file(path, O_WRONLY | O_CREAT | O_EXCL));
  std::string piece(256 * kKiB, '\0');
  uint64_t next_check = 0;
  for (uint64_t size = 0, bytes = 0; (size = TRY(source(piece))) > 0;) {
    bytes += size;
    if (bytes > state_->max_upload_bytes)
      return fail(Code::too_large, "the upload passes max_image_mib, which is ",
                  state_->max_upload_bytes / kMiB);
    if (bytes > next_check) {
      // Uploads must leave the room that creates need.
      if (state_->local.services().pool.is_tight())
        return fail(Code::no_capacity, "not enough disk: uploads need twice min_free_disk_mib to stay free");
      next_check += kRoomCheckBytes;
    }
    TRY(state_->local.services().admission.check_key(principal.tenant, node::Work::under_way));
    TRY(write_all(file.get(), {piece.data(), size}));
  }
  return cache.keep(principal.tenant, Shelf::uploads, hash, path);
}

Result<Build> TemplateBuilds::create(const Principal& principal, BuildTarget target) {
  if (target.tags.empty()) target.tags.emplace_back(node::kLatestTag);
  TRY(check_target(principal, target, state_->local.services().templates));
  const auto is_theirs = [&](const LivePtr& other) { return other->build().tenant == principal.tenant; };
  if (std::cmp_greater_equal(std::ranges::count_if(state_->unfinished(), is_theirs),
                             limits::kUnfinishedBuilds))
    return fail(Code::quota_exceeded, "a tenant has at most ", limits::kUnfinishedBuilds,
                " unfinished builds");
  Build build{.id = new_id(kBuildIdPrefix),
              .tenant = principal.tenant,
              .target = std::move(target),
              .created_at = now()};
  TRY(state_->save({build, {}}));
  const std::scoped_lock lock(state_->mutex);
  state_->live[build.id] = std::make_shared<LiveBuild>(StoredBuild{build, {}});
  return build;
}

Result<Build> TemplateBuilds::start(const Principal& principal, const std::string& id,
                                    templates::BuildPlan plan,
                                    std::optional<gateway::Policy> network_policy) {
  const LivePtr build = TRY(state_->find(principal, id));
  const std::scoped_lock lock(build->starting);
  if (build->build().state != BuildState::waiting)
    return fail(Code::conflict, "the build has already started");
  if (Status launched = state_->launch(build, std::move(plan), std::move(network_policy)); !launched) {
    state_->finish(*build, launched);
    return Failure(launched.error());
  }
  return build->build();
}

Result<Build> TemplateBuilds::cancel(const Principal& principal, const std::string& id) {
  const LivePtr build = TRY(state_->find(principal, id));
  state_->cancel(*build);
  return build->build();
}

Result<Build> TemplateBuilds::get(const Principal& principal, const std::string& id) {
  return TRY(state_->find(principal, id))->build();
}

Result<std::vector<Build>> TemplateBuilds::list(const Principal& principal, const std::string& name,
                                                const std::string& before_id, size_t limit) {
  std::vector<Build> builds;
  for (const Row& row :
       TRY(state_->database.query("SELECT id FROM template_builds WHERE tenant = $1 AND ($2 = '' OR name = "
                                  "$2) AND ($3 = '' OR id < $3) "
                                  "ORDER BY id DESC LIMIT $4",
                                  {principal.tenant, name, before_id, static_cast<int64_t>(limit)}))) {
    builds.push_back(TRY(get(principal, row.at(0))));
  }
  return builds;
}

Result<BuildProgress> TemplateBuilds::progress(const Principal& principal, const std::string& id,
                                               uint64_t from_index, Deadline deadline) {
  return TRY(state_->find(principal, id))->progress(from_index, deadline);
}

}  // namespace space::control
