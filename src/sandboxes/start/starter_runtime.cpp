// Which runtime new machines get.
#include "base/log.h"
#include "machines/runtime_choice.h"
#include "sandboxes/start/starter.h"

namespace space::sandboxes {

Result<std::vector<runtime::Runtime*>> Starter::runtimes_to_try(bool has_sandboxes) {
  std::vector<runtime::Runtime*> candidates = machines_.runtimes().candidates;
  if (!options_.runtime_is_auto) return candidates;
  snapshots::Index& index = snapshots_.index();
  const std::string& own_node = snapshots_.writer().node_id;
  const bool has_memory_to_keep = has_sandboxes || TRY(index.has_sandboxes_of(own_node));
  std::optional<runtime::Fingerprint> last = TRY(machines::read_last_runtime(options_.last_runtime_file));
  // A folder that was restored from a backup, or is older than that file, tells it by its snapshots.
  if (!last) {
    for (const snapshots::SnapshotRecord& record :
         TRY(index.select({.templates_of_node = own_node, .with_released = true}))) {
      if (record.fingerprint) last = record.fingerprint;
    }
  }
  if (!last) return candidates;
  std::erase_if(candidates, [&](const runtime::Runtime* runtime) {
    return !machines::may_choose_runtime(runtime->name(), last->runtime, has_memory_to_keep);
  });
  if (!candidates.empty()) return candidates;
  return fail(Code::failed_precondition, "this data folder has run on ", last->runtime,
              ", which auto cannot take now; `space doctor` says why. Mend that, or name a runtime once "
              "with --runtime: under another one, suspended sandboxes boot from their disks");
}

Status Starter::try_runtime(runtime::Runtime& runtime) {
  machines_.choose(runtime);
  if (machines_.are_held()) return fail(Code::disk_full, "the disk is full");
  const templates::Template base = TRY(catalog_.resolve("base"));
  const snapshots::Resources& size = base.origin.resources;
  const auto try_out = [&](const snapshots::SnapshotRef& snapshot) -> Status {
    const machines::MachinePtr machine =
        TRY(machines_.restore(TRY(snapshots_.files(snapshot)), size, nullptr));
    return machine->greet("", base.origin);
  };
  const snapshots::SnapshotRef snapshot = TRY(catalog_.snapshot(base, size));
  Status restored = try_out(snapshot);
  if (restored || snapshot->record().fingerprint == runtime.fingerprint()) return restored;
  log::warning("templates will boot anew, as a snapshot from before this host changed did not run: ",
               restored.error().message);
  catalog_.distrust_other_hosts();
  return try_out(TRY(catalog_.snapshot(base, size)));
}

Status Starter::choose_runtime(const std::vector<runtime::Runtime*>& candidates, const Progress& progress) {
  std::vector<std::string> failures;
  for (runtime::Runtime* runtime : candidates) {
    const std::string_view name = runtime->name();
    progress(concat("starting the base template with the runtime ", name));
    const Status works = try_runtime(*runtime);
    if (works) return {};
    // A full disk says nothing of the runtime, and only a server that runs can delete sandboxes.
    if (works.error().code == Code::disk_full || machines_.are_held()) {
      log::warning("the runtime ", name, " is untried: ", works.error().message);
      return {};
    }
    failures.push_back(concat(name, ": ", works.error().message));
    log::warning("the runtime ", failures.back());
  }
  return fail(Code::failed_precondition, "no runtime can start a VM here; `space doctor` may say why. ",
              join(failures, "; "));
}

Status Starter::prepare(const templates::BaseImage& image, bool has_sandboxes, const Progress& progress) {
  // Before the catalog lets go of the snapshots that no runtime here can restore.
  const std::vector<runtime::Runtime*> candidates = TRY(runtimes_to_try(has_sandboxes));
  progress("copying the base image into the pool");
  TRY(catalog_.install(image));
  TRY(choose_runtime(candidates, progress));
  if (options_.last_runtime_file.empty()) return {};
  // A server must start on a full disk too.
  log::if_failed(machines::save_last_runtime(options_.last_runtime_file, machines_.runtime().fingerprint()),
                 "remember the runtime");
  return {};
}

}  // namespace space::sandboxes
