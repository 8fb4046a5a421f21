#include "node/builder.h"

#include <sys/stat.h>

#include <thread>

#include "base/digest.h"
#include "base/log.h"
#include "base/undo.h"
#include "node/admission.h"
#include "node/build_commands.h"
#include "node/build_stage.h"

namespace space::node {
namespace {

using templates::BaseKind;
using templates::BuildBase;
using templates::BuildPlan;

// What the default disk has beyond an image's own files, at the least.
constexpr uint64_t kWorkingRoomBytes = 4 * kGiB;
constexpr int kAdmissionTries = 20;

uint32_t whole_gib_in_mib(uint64_t bytes) {
  return static_cast<uint32_t>(std::min<uint64_t>((bytes + kGiB - 1) / kGiB * kKiB, limits::kMaxDiskMib));
}

Result<struct stat> status_of(const fs::path& path) {
  struct stat status{};
  TRY(check(::stat(path.c_str(), &status), "stat ", path));
  return status;
}

std::vector<bool> needed_stages(const BuildPlan& plan) {
  std::vector<bool> needed(plan.stages.size());
  needed.back() = true;
  for (size_t index = needed.size(); index-- > 0;) {
    if (!needed[index]) continue;
    const templates::BuildStage& stage = plan.stages[index];
    if (stage.from.kind == BaseKind::stage)
      needed[parse_integer<size_t>(stage.from.reference).value()] = true;
    for (const templates::BuildStep& step : stage.steps) {
      if (step.kind == templates::StepKind::copy && step.stage) needed[*step.stage] = true;
    }
  }
  return needed;
}

// E2B's stock images stand for the built-in templates of the same names.
std::optional<std::string> stock_template(std::string_view image) {
  constexpr std::string_view kPublisher = "e2bdev/";
  if (image.starts_with("docker.io/")) image.remove_prefix(image.find('/') + 1);
  if (!image.starts_with(kPublisher)) return std::nullopt;
  return TemplateReference(image.substr(kPublisher.size())).name;
}

}  // namespace

class Builder::Run {
 public:
  Run(Builder& builder, const BuildJob& job)
      : importer_(builder.importer_),
        catalog_(builder.services_.templates),
        job_(job),
        scratch_(*job.scratch),
        context_{builder.services_, builder.cache_, scratch_, job, builder.quota_} {}

  Status build() {
    const std::vector<bool> needed = needed_stages(job_.plan);
    for (uint32_t index = 0; index < needed.size(); ++index) {
      if (!needed[index]) continue;
      TRY(perform(index, 0, [&] { return begin_stage(index); }));
      const std::vector<templates::BuildStep>& steps = job_.plan.stages[index].steps;
      for (uint32_t number = 1; number <= steps.size(); ++number) {
        const templates::BuildStep& step = steps[number - 1];
        const bool copies = step.kind == templates::StepKind::copy && step.stage;
        if (copies) rest_all_but(index, *step.stage);
        TRY(perform(index, number, [&] {
          return stages_.at(index).perform(step, copies ? &stages_.at(*step.stage) : nullptr);
        }));
      }
      // The quota counts one VM. A later stage that copies from this one starts it again.
      stages_.at(index).rest();
    }
    job_.reached({}, {});
    Stage& last = stages_.rbegin()->second;
    // It may now wait for a sibling, which may wait for the quota.
    context_.quota.release(job_);
    return make_version(last.state(), last.resources());
  }

 private:
  // A build has two VMs at the most.
  void rest_all_but(uint32_t one, uint32_t other) {
    for (auto& [index, stage] : stages_) {
      if (index != one && index != other) stage.rest();
    }
  }

  Status perform(uint32_t stage, uint32_t step, const std::function<Status()>& work) const {
    if (job_.stop.stop_requested()) return fail(Code::conflict, "it was cancelled");
    const std::string title = templates::title_of(job_.plan, stage, step);
    job_.reached(stage, step);
    job_.log(title);
    Status done = context(work(), title);
    if (!done) done.error().details["label"] = title;
    return done;
  }

  Status begin_stage(uint32_t index) {
    StageState state = TRY(open_base(job_.plan.stages[index].from));
    TRY(check_template_variables(state.env));
    const struct stat disk = TRY(status_of(state.disk));
    Resources usual = state.from ? state.from->origin.resources : Resources();
    if (const BuildBase& base = job_.plan.stages[index].from; base.kind == BaseKind::stage) {
      usual = stages_.at(parse_integer<uint32_t>(base.reference).value()).resources();
    } else if (!state.from) {
      usual.disk_mib = std::max(usual.disk_mib, whole_gib_in_mib(disk.st_size + kWorkingRoomBytes));
    }
    stages_.try_emplace(index, context_, std::move(state), job_.resources.over(usual));
    return {};
  }

  // As with an image, no tag means "latest". What this build is about to replace is not meant.
  std::optional<Template> template_like_image(const std::string& text) const {
    const TemplateReference reference(text);
    const std::string tag = reference.tag.value_or(std::string(kLatestTag));
    const Result<Template> found =
        catalog_.resolve(reference.digest ? text : concat(reference.name, ':', tag), job_.network.tenant);
    if (!found) return std::nullopt;
    const auto is_that_tag = [&](const std::string& own) {
      return TemplateReference(concat(':', own)).tag == tag;
    };
    if (!reference.digest && found->name == job_.name && found->tenant == job_.owner &&
        std::ranges::any_of(job_.tags, is_that_tag)) {
      return std::nullopt;
    }
    job_.log(concat("using the template ", found->name, '@', found->origin.template_digest));
    return *found;
  }

  Result<StageState> open_base(const BuildBase& base) {
    const std::string& tenant = job_.network.tenant;
    const templates::ImportJob importing{tenant, scratch_, job_.log, job_.stop};
    switch (base.kind) {
      case BaseKind::stage:
        return stages_.at(parse_integer<uint32_t>(base.reference).value()).state();
      case BaseKind::scratch:
        return state_of(TRY(importer_.from_scratch(importing)));
      case BaseKind::archive:
        return state_of(
            TRY(importer_.from_archive(importing, TRY(job_.upload(base.reference)), base.member)));
      case BaseKind::template_name:
        return state_of(TRY(catalog_.resolve(base.reference, tenant)));
      case BaseKind::template_or_image:
        if (const std::optional<Template> own = template_like_image(base.reference)) return state_of(*own);
        break;
      case BaseKind::image:
        break;
    }
    if (const std::optional<std::string> name = stock_template(base.reference)) {
      if (const Result<Template> stock = catalog_.resolve(*name); stock && !stock->disk)
        return state_of(*stock);
    }
    return state_of(TRY(importer_.from_registry(importing, base.reference, job_.plan.logins)));
  }

  static StageState state_of(templates::ImportedImage image) {
    return {.disk = std::move(image.disk),
            .identity = std::move(image.identity),
            .env = std::move(image.env),
            .user = std::move(image.user),
            .workdir = std::move(image.workdir),
            .layers = std::move(image.layers)};
  }

  Result<StageState> state_of(const Template& from) const {
    // The pool may drop the template's own name for it.
    const fs::path disk = scratch_.new_path();
    const fs::path kept = TRY(catalog_.disk(from, job_.log));
    TRY(check(::link(kept.c_str(), disk.c_str()), "link ", kept));
    return StageState{.disk = disk,
                      .identity = from.origin.template_digest,
                      .env = from.origin.env,
                      .user = from.origin.default_user,
                      .workdir = from.origin.default_cwd,
                      .layers = from.layers,
                      .from = from};
  }

  // The store keeps what is the same as in a relative under that one's keys, and reads only the rest.
  struct Relative {
    SnapshotRef snapshot;
    size_t shared_layers = 0;
    templates::ImageImporter::Claim on_the_others;
  };

  Relative nearest_relative(const StageState& state) const {
    if (state.from && (state.from->tenant.empty() || state.from->tenant == job_.owner)) {
      if (state.from->disk) return {state.from->disk, state.layers.size()};
      const std::vector<SnapshotRef> sizes = catalog_.snapshots(*state.from);
      return {sizes.empty() ? nullptr : sizes.front()};
    }
    Relative nearest;
    for (const TemplateRecord& record : catalog_.list(job_.owner)) {
      for (const TemplateVersion& version : record.versions) {
        const size_t shared = std::ranges::mismatch(state.layers, version.layers).in1 - state.layers.begin();
        if (shared > nearest.shared_layers) nearest = {catalog_.open(record, version).disk, shared};
      }
    }
    return nearest;
  }

  // Siblings that were stored at the same time would each store their base, so the first goes alone.
  Result<Relative> await_relative(const StageState& state) const {
    while (true) {
      Relative relative = nearest_relative(state);
      std::vector<std::string> others;
      for (const std::string& layer : std::span(state.layers).subspan(relative.shared_layers))
        others.push_back(concat("store ", layer));
      relative.on_the_others = TRY(importer_.claim({job_.owner, scratch_, job_.log, job_.stop}, others));
      if (nearest_relative(state).shared_layers <= relative.shared_layers) return relative;
    }
  }

  Result<Template> describe(const StageState& state, const Resources& resources) const {
    const struct stat disk = TRY(status_of(state.disk));
    Template made{{}, job_.owner, job_.name, nullptr};
    made.origin = {.template_name = job_.name,
                   .resources = resources,
                   .env = state.env,
                   .default_user = state.user,
                   .default_cwd = state.workdir};
    made.startup = job_.plan.startup.value_or(state.from ? state.from->startup : templates::Startup());
    if (state.from && made.startup.command.empty() && !made.startup.ready_check.empty())
      made.startup.command = state.from->startup.command;
    made.network = job_.network;
    const json::array contents{state.identity, to_json(made.origin), to_json(made.startup),
                               to_json(made.network.policy), to_json(job_.min_free_disk_mib)};
    made.origin.template_digest = concat("sha256:", to_hex(sha256(json::serialize(contents))));
    if (job_.min_free_disk_mib) {
      const uint64_t wanted = (disk.st_blocks * 512) + (*job_.min_free_disk_mib * kMiB);
      // The file system's own tables take the rest.
      made.origin.resources.disk_mib = std::max(resources.disk_mib, whole_gib_in_mib(wanted + (wanted / 25)));
    }
    TRY(check_disk_fits(state.disk, made.origin.resources));
    made.disk_bytes = disk.st_size;
    made.layers = state.layers;
    const templates::BuildStage& last = job_.plan.stages.back();
    if (last.steps.empty()) made.source = templates::source_of(last.from);
    made.build_id = job_.id;
    made.built_at = now();
    return made;
  }

  Status boot_once(const Template& made, SnapshotRef& booted) const {
    const Capacity::Reservation reservation = TRY(admit_build(context_, made.origin.resources));
    booted = TRY(catalog_.first_snapshot(made, job_.log, job_.stop));
    context_.quota.release(job_);
    return {};
  }

  Status make_version(const StageState& state, const Resources& resources) const {
    Snapshots& snapshots = context_.services.snapshots;
    Template made = TRY(describe(state, resources));
    // Only a boot shows whether a startup works.
    const bool boots = !job_.lazy || !made.startup.command.empty() || !made.startup.ready_check.empty();
    Result<Template> same = catalog_.resolve(concat(job_.name, '@', made.origin.template_digest), job_.owner);
    if (same && same->tenant == job_.owner && same->name == job_.name) {
      job_.log("the template already has this version");
      if (boots && catalog_.snapshots(*same).empty()) {
        const Capacity::Reservation held = TRY(admit_build(context_, same->origin.resources));
        TRY(catalog_.snapshot(*same, same->origin.resources, job_.stop));
      }
      same->source = made.source;
      same->build_id = job_.id;
      return job_.publish(*same);
    }

    const Relative relative = TRY(await_relative(state));
    made.disk = TRY(
        snapshots.add({.tenant = job_.owner,
                       .parent_id = relative.snapshot ? relative.snapshot->id() : "",
                       .cause = SnapshotCause::of_template,
                       .origin = made.origin},
                      [&](const vmm::SnapshotFiles& files) { return reflink(state.disk, files.disk()); }));
    made.disk_snapshot_id = made.disk->id();
    SnapshotRef booted;
    // Another build may have published the same version meanwhile.
    const Undo release_unless_kept([&] {
      const auto kept = catalog_.resolve(concat(job_.name, '@', made.origin.template_digest), job_.owner);
      if (kept && kept->disk == made.disk) return;
      for (const SnapshotRef& snapshot : {booted, made.disk}) {
        if (snapshot) log::if_failed(snapshots.release(snapshot), job_.id);
      }
    });
    if (boots) TRY(boot_once(made, booted));
    job_.log("storing the disk");
    TRY(snapshots.make_durable(made.disk));
    return job_.publish(made);
  }

  templates::ImageImporter& importer_;
  TemplateCatalog& catalog_;
  const BuildJob& job_;
  const templates::BuildCache::Scratch& scratch_;
  const BuildContext context_;
  std::map<uint32_t, Stage> stages_;
};

Status Builder::prepare(BuildJob& job) const {
  job.scratch = std::make_shared<templates::BuildCache::Scratch>(TRY(cache_.scratch()));
  const auto hold = [&](const std::string& hash) {
    const fs::path path = job.scratch->new_path();
    if (cache_.take(job.network.tenant, templates::BuildCache::Shelf::uploads, hash, path))
      job.uploads[hash] = path;
  };
  for (const templates::BuildStage& stage : job.plan.stages) {
    if (stage.from.kind == BaseKind::archive) hold(stage.from.reference);
    for (const templates::BuildStep& step : stage.steps) {
      if (step.upload) hold(*step.upload);
    }
  }
  return {};
}

Status Builder::build(const BuildJob& job) {
  TRY(services_.admission.check_start(job.network.tenant));
  TRY(services_.admission.check_storage(job.network.tenant));
  TRY(cache_.require_room());
  const Undo release_quota([&] { quota_.release(job); });
  return Run(*this, job).build();
}

Result<Capacity::Reservation> admit_build(const BuildContext& context, const Resources& resources) {
  const Services& services = context.services;
  const BuildJob& job = context.job;
  TRY(context.quota.hold(job, resources));
  Result<Capacity::Reservation> admitted = services.capacity.admit(resources.memory_mib);
  for (int tries = 1; !admitted && tries < kAdmissionTries && !job.stop.stop_requested(); ++tries) {
    // Only then can waiting help.
    if (services.capacity.report().promised_mib == 0) break;
    if (tries == 1) job.log(concat("waiting: ", admitted.error().message));
    std::this_thread::sleep_for(1s);
    admitted = services.capacity.admit(resources.memory_mib);
  }
  return admitted;
}

Result<fs::path> BuildJob::upload(const std::string& hash) const {
  if (const auto found = uploads.find(hash); found != uploads.end()) return found->second;
  return fail(Code::not_found, "nothing is uploaded under the hash '", hash, "'");
}

Status check_template_variables(const protocol::Environment& variables) {
  size_t bytes = 0;
  for (const auto& [name, value] : variables) bytes += name.size() + value.size();
  if (bytes <= limits::kEnvBytes) return {};
  return fail(Code::invalid, "a template's variables are limited to ", limits::kEnvBytes, " bytes in all");
}

}  // namespace space::node
