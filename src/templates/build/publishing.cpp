#include "templates/build/publishing.h"

#include <set>

namespace space::templates {
namespace {

// It has no tenant, so no tenant's template hides a shared one from it.
tenants::Principal keeper_of_shared() {
  return {.is_operator = true};
}

std::string exact_reference(const TemplateRecord& record, const TemplateVersion& version) {
  return concat(record.name, '@', version.origin.template_digest);
}

bool is_copy_of(const TemplateRecord& shared, const TemplateRecord& original) {
  return std::ranges::all_of(shared.versions, [&](const TemplateVersion& version) {
    return version.network.tenant == original.tenant && version.source.starts_with(original.name + '@');
  });
}

Status check_publisher(const tenants::Principal& principal) {
  if (principal.is_operator) return {};
  return fail(Code::forbidden, "only an operator's key can change which templates all tenants see");
}

Status copy_to_shared(TemplateBuilds& builds, const tenants::Principal& principal,
                      const TemplateRecord& record, const TemplateVersion& version) {
  BuildTarget target{.name = record.name,
                     .aliases = record.aliases,
                     .description = record.description,
                     .shared = true,
                     .lazy = true};
  for (const auto& [tag, digest] : record.tags) {
    if (digest == version.origin.template_digest) target.tags.push_back(tag);
  }
  BuildPlan plan;
  plan.stages.emplace_back().from = {.kind = BaseKind::template_name,
                                     .reference = exact_reference(record, version)};
  Build build = TRY(builds.create(principal, std::move(target)));
  TRY(builds.start(principal, build.id, std::move(plan), version.network.policy));
  while (!build.ended_at) build = TRY(builds.progress(principal, build.id, UINT64_MAX, after(1min))).build;
  if (build.error) return Failure(*build.error);
  return {};
}

Status drop_earlier_copies(Templates& templates, const TemplateRecord& record,
                           const std::set<std::string>& copied) {
  const TemplateRecord shared = TRY(templates.find(keeper_of_shared(), record.name));
  for (const auto& [tag, digest] : shared.tags) {
    if (tag != kLatestTag && !record.tags.contains(tag))
      TRY(templates.untag(keeper_of_shared(), record.name, {tag}));
  }
  for (const TemplateVersion& version : shared.versions) {
    if (!copied.contains(version.source))
      TRY(templates.remove(keeper_of_shared(), exact_reference(shared, version)));
  }
  return {};
}

}  // namespace

bool Publisher::is_public(const TemplateRecord& record) const {
  if (record.tenant.empty()) return true;
  const Result<TemplateRecord> shared = templates_.find(keeper_of_shared(), record.name);
  return shared && is_copy_of(*shared, record);
}

Status Publisher::publish(const tenants::Principal& principal, const TemplateRecord& record) {
  if (record.tenant.empty()) return {};
  TRY(check_publisher(principal));
  if (templates_.find(keeper_of_shared(), record.name) && !is_public(record))
    return fail(Code::conflict, "'", record.name, "' already names another shared template");

  const TemplateVersion* usual = record.version(TemplateReference(record.name));
  std::set<std::string> copied;
  for (const TemplateVersion& version : record.versions) {
    if (&version != usual && !is_tagged(record, version.origin.template_digest)) continue;
    TRY(copy_to_shared(builds_, principal, record, version));
    copied.insert(exact_reference(record, version));
  }
  return drop_earlier_copies(templates_, record, copied);
}

Status Publisher::unpublish(const tenants::Principal& principal, const TemplateRecord& record) {
  if (!is_public(record)) return {};
  TRY(check_publisher(principal));
  if (record.tenant.empty())
    return fail(Code::conflict, "the template ", record.name,
                " is only a shared one, so it can only be deleted");
  return templates_.remove(keeper_of_shared(), record.name);
}

}  // namespace space::templates
