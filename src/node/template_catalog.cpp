#include "node/template_catalog.h"

#include <sys/stat.h>

#include "base/digest.h"
#include "base/log.h"

namespace space::node {
namespace {

// What a template has already run stays in its page cache, shared by all of its sandboxes.
constexpr std::string_view kWarmUp = "python3 -c 'import json, os, re, subprocess'; ls; cat /etc/os-release";

constexpr size_t kSizesKept = 16;

}  // namespace

Status TemplateCatalog::install(const templates::BaseImage& image) {
  const fs::path disk = pool_.images() / concat(image.digest, ".disk");
  const std::string initramfs = TRY(templates::make_initramfs(image));
  guest_digest_ = to_hex(sha256(concat(image.digest, initramfs)));
  kernel_ = {.image = pool_.images() / concat(image.digest, ".kernel"),
             .initramfs = pool_.images() / concat(guest_digest_, ".initramfs")};

  for (const std::string& name : TRY(list_folder(pool_.images()))) {
    const fs::path path = pool_.images() / name;
    if (path != disk && path != kernel_.image && path != kernel_.initramfs) TRY(remove_tree(path));
  }
  if (!path_exists(disk)) TRY(storage::Pool::import_file(image.disk, disk));
  if (!path_exists(kernel_.image)) TRY(storage::Pool::import_file(image.kernel, kernel_.image));
  if (!path_exists(kernel_.initramfs)) TRY(replace_file(kernel_.initramfs, initramfs, 0644));

  struct stat status{};
  TRY(check(::stat(image.disk.c_str(), &status), "stat ", image.disk));
  base_ = {.name = "base",
           .description = "Debian with Python, Node, git and a C compiler",
           .origin = {.template_name = "base",
                      .template_digest = concat("sha256:", image.digest),
                      .default_user = "user"},
           .disk = disk,
           .disk_bytes = static_cast<uint64_t>(status.st_size),
           .built_at = Timestamp(std::chrono::seconds(status.st_mtime))};

  const auto outdated = [&](const SnapshotRecord& record) {
    return record.cause == SnapshotCause::of_template &&
           std::ranges::none_of(machines_.runtimes().all, [&](const auto& runtime) {
             return record.guest_digest == guest_digest_ &&
                    record.fingerprint == runtime.second->fingerprint();
           });
  };
  for (const SnapshotRef& snapshot : snapshots_.select(outdated)) TRY(snapshots_.release(snapshot));
  return {};
}

Result<Template> TemplateCatalog::resolve(std::string_view reference) const {
  const std::string_view name = reference.substr(0, reference.find_first_of(":@"));
  const std::string_view version = reference.substr(name.size());
  const size_t shortest_digest = std::string_view("@sha256:").size() + 12;
  const bool version_matches = version.empty() || version == ":latest" ||
                               (version.starts_with('@') && version.size() >= shortest_digest &&
                                base_.origin.template_digest.starts_with(version.substr(1)));
  // SPACE's clients know the stock template as "seed".
  if ((name == base_.name || name == "seed") && version_matches) return base_;
  return fail(Code::not_found, "there is no template '", reference, "'; this server has: ", base_.name);
}

std::vector<SnapshotRef> TemplateCatalog::snapshots(const Template& of) const {
  const vmm::Fingerprint here = machines_.runtime().fingerprint();
  return snapshots_.select([&](const SnapshotRecord& record) {
    return record.cause == SnapshotCause::of_template && !record.released && record.fingerprint == here &&
           record.origin.template_digest == of.origin.template_digest;
  });
}

Result<SnapshotRef> TemplateCatalog::snapshot(const Template& of, const Resources& resources) {
  std::unique_lock finding(mutex_);
  Slot& slot = slots_[Key(machines_.runtime().name(), of.origin.template_digest, resources.vcpu,
                          resources.memory_mib, resources.disk_mib)];
  finding.unlock();

  const std::scoped_lock making(slot.mutex);
  if (slot.snapshot) return slot.snapshot;
  for (const SnapshotRef& made : snapshots(of)) {
    if (made->record().origin.resources == resources) slot.snapshot = made;
  }
  if (slot.snapshot) return slot.snapshot;
  slot.snapshot = TRY(boot_and_capture(of, resources));

  // Each size costs the pool a memory image, so the oldest go. One is made again if it is asked for.
  std::vector<SnapshotRef> sizes = snapshots(of);
  std::erase_if(
      sizes, [&](const SnapshotRef& made) { return made->record().origin.resources == of.origin.resources; });
  for (size_t i = 0; i + kSizesKept < sizes.size(); ++i) TRY(snapshots_.release(sizes[i]));
  finding.lock();
  for (auto& [key, other] : slots_) {
    if (&other == &slot) continue;
    const std::unique_lock unused(other.mutex, std::try_to_lock);
    if (unused && other.snapshot && other.snapshot->record().released) other.snapshot.reset();
  }
  return slot.snapshot;
}

Result<SnapshotRef> TemplateCatalog::boot_and_capture(const Template& of, const Resources& resources) {
  log::info("booting ", of.name, " once, for ", resources.vcpu, " vCPU, ", resources.memory_mib, " MiB and ",
            resources.disk_mib, " MiB of disk");
  SnapshotRecord record{.cause = SnapshotCause::of_template,
                        .origin = of.origin,
                        .guest_digest = guest_digest_,
                        .fingerprint = machines_.runtime().fingerprint()};
  record.origin.resources = resources;
  // Sizes share most of their disk, so the store is told of a sibling.
  if (const auto siblings = snapshots(of); !siblings.empty()) record.parent_id = siblings.front()->id();

  const MachinePtr machine = TRY(machines_.boot(of.disk, kernel_, resources, nullptr));
  TRY(machine->greet("", record.origin));
  TRY(machine->run({"/bin/bash", "-l", "-c", std::string(kWarmUp)}));
  machine->sync();
  return snapshots_.add(std::move(record), [&](const vmm::SnapshotFiles& files) {
    return machine->vm().capture(files, vmm::AfterCapture::stay_paused);
  });
}

}  // namespace space::node
