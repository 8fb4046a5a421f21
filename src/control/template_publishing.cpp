#include "control/template_publishing.h"

#include <set>

namespace space::control {
namespace {

// It has no tenant, so no tenant's template hides a shared one from it.
Principal keeper_of_shared() {
  return {.is_operator = true};
}

std::string exact_reference(const node::TemplateRecord& record, const node::TemplateVersion& version) {
  return concat(record.name, '@', version.origin.template_digest);
}

bool is_copy_of(const node::TemplateRecord& shared, const node::TemplateRecord& original) {
  return std::ranges::all_of(shared.versions, [&](const node::TemplateVersion& version) {
    return version.network.tenant == original.tenant && version.source.starts_with(original.name + '@');
  });
}

Status check_publisher(const Principal& principal) {
  if (principal.is_operator) return {};
  return fail(Code::forbidden, "only an operator's key can change which templates all tenants see");
}

Status copy_to_shared(Control& control, const Principal& principal, const node::TemplateRecord& record,
                      const node::TemplateVersion& version) {
  BuildTarget target{.name = record.name,
                     .aliases = record.aliases,
                     .description = record.description,
                     .shared = true,
                     .lazy = true};
  for (const auto& [tag, digest] : record.tags) {
    if (digest == version.origin.template_digest) target.tags.push_back(tag);
  }
  templates::BuildPlan plan;
  plan.stages.emplace_back().from = {.kind = templates::BaseKind::template_name,
                                     .reference = exact_reference(record, version)};
  Build build = TRY(control.builds.create(principal, std::move(target)));
  TRY(control.builds.start(principal, build.id, std::move(plan), version.network.policy));
  while (!build.ended_at)
    build = TRY(control.builds.progress(principal, build.id, UINT64_MAX, after(1min))).build;
  if (build.error) return Failure(*build.error);
  return {};
}

Status drop_earlier_copies(Control& control, const node::TemplateRecord& record,
                           const std::set<std::string>& copied) {
  const node::TemplateRecord shared = TRY(control.templates.find(keeper_of_shared(), record.name));
  for (const auto& [tag, digest] : shared.tags) {
    if (tag != node::kLatestTag && !record.tags.contains(tag))
      TRY(control.templates.untag(keeper_of_shared(), record.name, {tag}));
  }
  for (const node::TemplateVersion& version : shared.versions) {
    if (!copied.contains(version.source))
      TRY(control.templates.remove(keeper_of_shared(), exact_reference(shared, version)));
  }
  return {};
}

}  // namespace

bool is_public(const Control& control, const node::TemplateRecord& record) {
  if (record.tenant.empty()) return true;
  const Result<node::TemplateRecord> shared = control.templates.find(keeper_of_shared(), record.name);
  return shared && is_copy_of(*shared, record);
}

Status publish_template(Control& control, const Principal& principal, const node::TemplateRecord& record) {
  if (record.tenant.empty()) return {};
  TRY(check_publisher(principal));
  if (control.templates.find(keeper_of_shared(), record.name) && !is_public(control, record))
    return fail(Code::conflict, "'", record.name, "' already names another shared template");

  const node::TemplateVersion* usual = record.version(node::TemplateReference(record.name));
  std::set<std::string> copied;
  for (const node::TemplateVersion& version : record.versions) {
    if (&version != usual && !is_tagged(record, version.origin.template_digest)) continue;
    TRY(copy_to_shared(control, principal, record, version));
    copied.insert(exact_reference(record, version));
  }
  return drop_earlier_copies(control, record, copied);
}

Status unpublish_template(Control& control, const Principal& principal, const node::TemplateRecord& record) {
  if (!is_public(control, record)) return {};
  TRY(check_publisher(principal));
  if (record.tenant.empty())
    return fail(Code::conflict, "the template ", record.name,
                " is only a shared one, so it can only be deleted");
  return control.templates.remove(keeper_of_shared(), record.name);
}

}  // namespace space::control
