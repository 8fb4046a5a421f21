// Templates that exist: their list, names and tags.
#include "api/e2b/replies.h"
#include "api/e2b/views.h"

namespace space::api::e2b {
namespace {

struct TagsBody {
  std::string name;
  std::string target;
  std::vector<std::string> tags;
};
BOOST_DESCRIBE_STRUCT(TagsBody, (), (name, target, tags))

Result<templates::TemplateRecord> requested_template(const Call& call) {
  return call.control.templates.find(call.principal, own_reference(call, call.parameter("template_id")));
}

json::value names_of(const templates::TemplateRecord& record) {
  std::vector<std::string> names{record.name};
  names.insert(names.end(), record.aliases.begin(), record.aliases.end());
  return to_json(names);
}

json::object version_view(const templates::TemplateVersion& version) {
  return {
      {"buildID", build_uuid(version.build_id)},         {"status", "ready"},
      {"createdAt", to_rfc3339(version.built_at)},       {"updatedAt", to_rfc3339(version.built_at)},
      {"cpuCount", version.origin.resources.vcpu},       {"memoryMB", version.origin.resources.memory_mib},
      {"diskSizeMB", version.origin.resources.disk_mib}, {"envdVersion", kEnvdVersion}};
}

// Who made it and how often it was used are not recorded.
Result<json::object> template_view(const Call& call, const templates::TemplateRecord& record) {
  json::object view = version_view(TRY(call.control.templates.resolve(call.principal, record.name)));
  view.erase("status");
  view["templateID"] = record.name;
  view["public"] = call.control.publisher.is_public(record);
  view["names"] = names_of(record);
  view["aliases"] = names_of(record);
  view["createdAt"] = to_rfc3339(record.created_at);
  view["updatedAt"] = to_rfc3339(record.updated_at);
  view["createdBy"] = nullptr;
  view["lastSpawnedAt"] = nullptr;
  view["spawnCount"] = 0;
  view["buildCount"] = record.versions.size();
  view["buildStatus"] = "ready";
  return view;
}

Status list_templates(Call& call) {
  json::array views;
  for (const templates::TemplateRecord& record : call.control.templates.list(call.principal)) {
    // One may be deleted meanwhile.
    if (Result<json::object> view = template_view(call, record)) views.push_back(std::move(*view));
  }
  return reply_json(call, 200, views);
}

Status describe_template(Call& call) {
  const templates::TemplateRecord record = TRY(requested_template(call));
  json::object view = TRY(template_view(call, record));
  json::array builds;
  for (const templates::TemplateVersion& version : record.versions)
    builds.insert(builds.begin(), version_view(version));
  view["builds"] = std::move(builds);
  return reply_json(call, 200, view);
}

Status find_alias(Call& call) {
  const templates::TemplateRecord found = TRY(requested_template(call));
  return reply_json(call, 200,
                    {{"templateID", found.name}, {"public", call.control.publisher.is_public(found)}});
}

// With its published copy, if the whole of it goes.
Status remove_template(Call& call) {
  const std::string reference = own_reference(call, call.parameter("template_id"));
  const templates::TemplateRecord record = TRY(requested_template(call));
  if (!record.tenant.empty() && !reference.contains(':'))
    TRY(call.control.publisher.unpublish(call.principal, record));
  return call.control.templates.remove(call.principal, reference);
}

// E2B's snapshots are templates too. What a create of this name would use is what goes.
Status delete_template(Call& call) {
  const std::string& reference = call.parameter("template_id");
  const bool is_template =
      requested_template(call) && !TRY(call.control.named_snapshots.find(call.principal, reference));
  if (is_template || !TRY(call.control.named_snapshots.remove(call.principal, reference)))
    TRY(remove_template(call));
  return call.reply_empty();
}

Status set_public(Call& call) {
  const templates::TemplateRecord record = TRY(requested_template(call));
  const auto body = TRY(call.body<json::object>({"public"}));
  const bool is_wanted = TRY(from_json<bool>(body.at("public")));
  TRY(is_wanted ? call.control.publisher.publish(call.principal, record)
                : call.control.publisher.unpublish(call.principal, record));
  return reply_json(call, 200, {{"names", names_of(record)}});
}

Status list_tags(Call& call) {
  const templates::TemplateRecord record = TRY(requested_template(call));
  json::array views;
  for (const auto& [tag, digest] : record.tags) {
    for (const templates::TemplateVersion& version : record.versions) {
      if (version.origin.template_digest != digest) continue;
      views.push_back(json::object{{"tag", tag},
                                   {"buildID", build_uuid(version.build_id)},
                                   {"createdAt", to_rfc3339(version.built_at)}});
    }
  }
  return reply_json(call, 200, views);
}

Status assign_tags(Call& call) {
  const auto body = TRY(call.body<TagsBody>({"target", "tags"}));
  const templates::Template tagged =
      TRY(call.control.templates.tag(call.principal, own_reference(call, body.target), body.tags));
  return reply_json(call, 201, {{"tags", to_json(body.tags)}, {"buildID", build_uuid(tagged.build_id)}});
}

Status remove_tags(Call& call) {
  const auto body = TRY(call.body<TagsBody>({"name", "tags"}));
  TRY(call.control.templates.untag(call.principal, own_reference(call, body.name), body.tags));
  return call.reply_empty();
}

}  // namespace

void add_template_routes(Routes& routes) {
  routes.add("GET", "/templates", {Access::read, On::any_node, list_templates});
  routes.add("GET", "/v2/templates", {Access::read, On::any_node, list_templates});
  routes.add("POST", "/templates/tags", {Access::write, On::any_node, assign_tags});
  routes.add("DELETE", "/templates/tags", {Access::write, On::any_node, remove_tags});
  routes.add("GET", "/templates/aliases/{template_id}", {Access::read, On::any_node, find_alias});
  routes.add("GET", "/templates/{template_id}", {Access::read, On::any_node, describe_template});
  routes.add("GET", "/templates/{template_id}/tags", {Access::read, On::any_node, list_tags});
  routes.add("PATCH", "/v2/templates/{template_id}", {Access::write, On::any_node, set_public});
  routes.add("DELETE", "/templates/{template_id}", {Access::remove, On::any_node, delete_template});
}

}  // namespace space::api::e2b
