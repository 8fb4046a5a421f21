// The catalog's records: what there is, and what a name means.
#include "node/template_catalog.h"

#include <sys/stat.h>

#include <ranges>

#include "base/digest.h"
#include "base/log.h"
#include "templates/limits.h"

namespace space::node {
namespace {

constexpr size_t kNamesSuggested = 12;

bool has_digest(const TemplateRecord& record, const std::string& digest) {
  return std::ranges::any_of(
      record.versions, [&](const TemplateVersion& each) { return each.origin.template_digest == digest; });
}

bool answers_to(const TemplateRecord& record, std::string_view name) {
  return record.name == name || std::ranges::count(record.aliases, name) != 0;
}

}  // namespace

void TemplateCatalog::add_built_in(BuiltInTemplate built_in) {
  const std::string name = built_in.origin.template_name;
  built_ins_[name] = std::move(built_in);
}

fs::path TemplateCatalog::built_in_disk(const Origin& origin) const {
  return pool_.images() /
         concat(origin.template_digest.substr(origin.template_digest.find(':') + 1), ".disk");
}

Result<std::map<TemplateCatalog::Name, TemplateRecord>> TemplateCatalog::read_stored() {
  std::map<Name, TemplateRecord> records;
  if (host_ == nullptr) return records;
  SnapshotScope disks;
  for (const TemplateRecord& record : TRY(host_->stored_templates())) {
    records[{record.tenant, record.name}] = record;
    for (const TemplateVersion& version : record.versions) disks.keys.insert(version.disk_snapshot_id);
  }
  TRY(snapshots_.refresh(disks));
  return records;
}

Status TemplateCatalog::reload() {
  const std::scoped_lock changing(changing_);
  return reload_while_changing();
}

Status TemplateCatalog::reload_while_changing() {
  std::map<Name, TemplateRecord> records = TRY(read_stored());
  const std::scoped_lock lock(mutex_);
  for (const auto& [name, record] : records_) {
    if (record.built_in) records.emplace(name, record);
  }
  records_ = std::move(records);
  return {};
}

Status TemplateCatalog::install(const templates::BaseImage& image) {
  const std::string initramfs = TRY(templates::make_initramfs(image));
  guest_digest_ = to_hex(sha256(concat(image.digest, initramfs)));
  kernel_ = {.image = pool_.images() / concat(image.digest, ".kernel"),
             .initramfs = pool_.images() / concat(guest_digest_, ".initramfs")};
  add_built_in({.description = "Debian with Python, Node, git and a C compiler",
                .aliases = {"seed"},  // SPACE's name for its stock template.
                .origin = {.template_name = "base",
                           .template_digest = concat("sha256:", image.digest),
                           .default_user = "user"},
                .make_disk = [disk = image.disk](const Progress&) { return disk; }});

  struct stat status{};
  TRY(check(::stat(image.disk.c_str(), &status), "stat ", image.disk));
  const Timestamp built_at{std::chrono::seconds(status.st_mtime)};
  std::set<fs::path> wanted{kernel_.image, kernel_.initramfs};
  std::map<Name, TemplateRecord> records = TRY(read_stored());
  std::erase_if(built_ins_, [&](const auto& built_in) {
    const bool is_taken = records.contains({"", built_in.first});
    if (is_taken)
      log::warning("the shared template ", built_in.first, " hides the built-in one of that name");
    return is_taken;
  });
  for (const auto& [name, built_in] : built_ins_) {
    wanted.insert(built_in_disk(built_in.origin));
    // The others are made from it, so none is smaller.
    const TemplateVersion version{.origin = built_in.origin,
                                  .startup = built_in.startup,
                                  .disk_bytes = static_cast<uint64_t>(status.st_size),
                                  .built_at = built_at};
    records[{"", name}] = {.name = name,
                           .description = built_in.description,
                           .aliases = built_in.aliases,
                           .tags = {{std::string(kLatestTag), built_in.origin.template_digest}},
                           .versions = {version},
                           .built_in = true,
                           .created_at = built_at,
                           .updated_at = built_at};
  }
  {
    const std::scoped_lock lock(mutex_);
    records_ = std::move(records);
  }

  for (const std::string& name : TRY(list_folder(pool_.images()))) {
    if (!wanted.contains(pool_.images() / name)) TRY(remove_tree(pool_.images() / name));
  }
  TRY(disk(TRY(resolve("base")), [](std::string_view) {}));
  if (!path_exists(kernel_.image)) TRY(pool_.import_file(image.kernel, kernel_.image));
  if (!path_exists(kernel_.initramfs)) TRY(replace_file(kernel_.initramfs, initramfs, 0644));
  return release_outdated();
}

Status TemplateCatalog::release_outdated() {
  std::set<std::string> disks;
  for (const auto& [name, record] : records_) {
    for (const TemplateVersion& version : record.versions) disks.insert(version.disk_snapshot_id);
  }
  const auto is_wanted = [&](const SnapshotRecord& record) {
    if (!record.fingerprint) return disks.contains(record.id);
    const auto restores = [&](const auto& runtime) {
      return vmm::check_restorable(*record.fingerprint, runtime.second->fingerprint()).has_value();
    };
    return record.guest_digest == guest_digest_ && std::ranges::any_of(machines_.runtimes().all, restores) &&
           has_version({record.tenant, record.origin.template_name}, record.origin.template_digest);
  };
  // Another node's may suit that node, or belong to a build that it has not finished.
  const std::string own_node = snapshots_.shared() != nullptr ? snapshots_.shared()->node_id() : "";
  for (const SnapshotRef& snapshot : snapshots_.select([&](const SnapshotRecord& record) {
         return record.cause == SnapshotCause::of_template && !record.released && record.node_id == own_node;
       })) {
    if (!is_wanted(snapshot->record())) TRY(snapshots_.release(snapshot));
  }
  return {};
}

bool TemplateCatalog::has_version(const Name& name, const std::string& digest) const {
  const std::scoped_lock lock(mutex_);
  const auto found = records_.find(name);
  return found != records_.end() && has_digest(found->second, digest);
}

const TemplateRecord* TemplateCatalog::find_locked(std::string_view name, const std::string& tenant) const {
  for (const std::string& owner : {tenant, std::string()}) {
    if (const auto found = records_.find({owner, std::string(name)}); found != records_.end())
      return &found->second;
    for (auto each = records_.lower_bound({owner, ""}); each != records_.end() && each->first.first == owner;
         ++each) {
      if (answers_to(each->second, name)) return &each->second;
    }
  }
  return nullptr;
}

Failure TemplateCatalog::unknown_locked(std::string_view reference, const std::string& tenant) const {
  std::vector<std::string> names;
  for (const auto& [name, record] : records_) {
    if (name.first.empty() || name.first == tenant) names.push_back(name.second);
  }
  if (names.size() > kNamesSuggested) {
    names.resize(kNamesSuggested);
    names.emplace_back("and more");
  }
  return fail(Code::not_found, "there is no template '", reference,
              "'; this server has: ", join(names, ", "));
}

std::vector<TemplateRecord> TemplateCatalog::list(const std::string& tenant) const {
  const std::scoped_lock lock(mutex_);
  std::vector<TemplateRecord> seen;
  for (const auto& [name, record] : records_) {
    if (name.first == tenant || (name.first.empty() && find_locked(name.second, tenant) == &record))
      seen.push_back(record);
  }
  std::ranges::sort(seen, {}, &TemplateRecord::name);
  return seen;
}

Result<TemplateRecord> TemplateCatalog::find(std::string_view reference, const std::string& tenant) const {
  const TemplateReference parts(reference);
  const std::scoped_lock lock(mutex_);
  const TemplateRecord* record = find_locked(parts.name, tenant);
  if (record == nullptr || record->version(parts) == nullptr) return unknown_locked(reference, tenant);
  return *record;
}

Result<Template> TemplateCatalog::resolve(std::string_view reference, const std::string& tenant) const {
  const TemplateReference parts(reference);
  const std::scoped_lock lock(mutex_);
  const TemplateRecord* record = find_locked(parts.name, tenant);
  const TemplateVersion* version = record != nullptr ? record->version(parts) : nullptr;
  if (version == nullptr) return unknown_locked(reference, tenant);
  return open(*record, *version);
}

Template TemplateCatalog::open(const TemplateRecord& record, const TemplateVersion& version) const {
  return {version, record.tenant, record.name, snapshots_.find(version.disk_snapshot_id)};
}

Status TemplateCatalog::check_names(const TemplateRecord& record) const {
  const std::scoped_lock lock(mutex_);
  std::vector<std::string> names = record.aliases;
  names.push_back(record.name);
  // It keeps those that it had before a release brought a built-in of that name.
  if (const auto own = records_.find({record.tenant, record.name});
      own != records_.end() && !own->second.built_in)
    std::erase_if(names, [&](const std::string& name) { return answers_to(own->second, name); });
  for (const auto& [key, other] : records_) {
    const bool competes = other.built_in || (other.tenant == record.tenant && other.name != record.name);
    if (!competes) continue;
    for (const std::string& name : names) {
      if (answers_to(other, name))
        return fail(Code::conflict, "'", name, "' already names the template ", other.name);
    }
  }
  return {};
}

Status TemplateCatalog::change(const std::string& tenant, const std::string& name,
                               const std::function<Status(TemplateRecord&)>& edit) {
  std::shared_ptr<const void> among_nodes;
  if (snapshots_.shared() != nullptr) among_nodes = TRY(snapshots_.shared()->lock_templates());
  const std::scoped_lock changing(changing_);
  if (among_nodes) TRY(reload_while_changing());
  std::unique_lock lock(mutex_);
  const auto found = records_.find({tenant, name});
  const TemplateRecord before = found != records_.end()
                                    ? found->second
                                    : TemplateRecord{.tenant = tenant, .name = name, .created_at = now()};
  lock.unlock();
  if (before.built_in) return fail(Code::forbidden, name, " is built in, and cannot be changed");
  TemplateRecord record = before;
  TRY(edit(record));
  record.updated_at = now();
  std::erase_if(record.tags, [&](const auto& tag) { return !has_digest(record, tag.second); });
  if (!record.versions.empty()) TRY(check_names(record));
  for (const TemplateVersion& version : record.versions) {
    if (has_digest(before, version.origin.template_digest)) continue;
    if (const SnapshotRef disk = open(record, version).disk; !disk || disk->record().released)
      return fail(Code::conflict, "the template ", name, " was deleted meanwhile; build it again");
  }
  TRY(record.versions.empty() ? host_->erase(record) : host_->save(record));
  lock.lock();
  records_[{tenant, name}] = record;
  if (record.versions.empty()) records_.erase({tenant, name});
  lock.unlock();

  for (const TemplateVersion& version : before.versions) {
    if (has_digest(record, version.origin.template_digest)) continue;
    const Template gone = open(before, version);
    log::if_failed(release_snapshots(gone), name);
    if (gone.disk) log::if_failed(snapshots_.release(gone.disk), name);
  }
  keep_few_versions_ready(record);
  return {};
}

// Each build pushes one version out of the newest few, which then costs only its disk.
void TemplateCatalog::keep_few_versions_ready(const TemplateRecord& record) {
  size_t untagged = 0;
  for (const TemplateVersion& version : std::views::reverse(record.versions)) {
    const auto names_it = [&](const auto& tag) { return tag.second == version.origin.template_digest; };
    if (std::ranges::none_of(record.tags, names_it) && ++untagged > limits::kUntaggedVersionsReady)
      return log::if_failed(release_snapshots(open(record, version)), record.name);
  }
}

void TemplateCatalog::distrust_other_hosts() {
  distrusts_other_hosts_ = true;
  const std::scoped_lock lock(mutex_);
  slots_.clear();
}

Status TemplateCatalog::release_snapshots(const Template& of) {
  const auto is_booted = [&](const SnapshotRecord& record) {
    return record.fingerprint && record.tenant == of.tenant && record.origin.template_name == of.name;
  };
  const SnapshotScope scope =
      SnapshotScope::of(SnapshotScope::By::template_digest, of.origin.template_digest);
  for (const SnapshotRef& snapshot : TRY(snapshots_.query(scope, is_booted)))
    TRY(snapshots_.release(snapshot));
  return {};
}

std::optional<std::string> TemplateCatalog::progress(const std::string& name,
                                                     const std::string& tenant) const {
  const std::scoped_lock lock(mutex_);
  const auto found = progress_.find({tenant, name});
  return found == progress_.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace space::node
