#include "api/native/paging.h"
#include "api/native/routes.h"
#include "api/native/views.h"
#include "base/digest.h"

namespace space::api::native {
namespace {

json::object describe(const node::TemplateRecord& record, const node::Services& services) {
  const node::Template image = services.templates.open(record, record.versions.back());
  json::array snapshots;
  for (const node::SnapshotRef& snapshot : services.templates.snapshots(image)) {
    const node::Resources size = snapshot->record().origin.resources;
    snapshots.push_back({{"vcpu", size.vcpu},
                         {"memory_mib", size.memory_mib},
                         {"snapshot_hash", to_hex(sha256(snapshot->id()))}});
  }
  const json::object variant{{"reference", concat(image.name, ":latest")},
                             {"content_hash", image.origin.template_digest},
                             {"runtime", services.machines.runtime().name()},
                             {"arch", "x86_64"},
                             {"built_at", view(image.built_at)},
                             {"artifact_size_bytes", image.disk_bytes},
                             {"has_base_snapshot", !snapshots.empty()},
                             {"base_snapshot_size_bytes", nullptr},
                             {"snapshots", snapshots},
                             {"resources", to_json(image.origin.resources)}};
  return {{"name", image.name},
          {"description", record.description},
          {"variants", json::array(1, variant)},
          {"created_at", view(image.built_at)},
          {"updated_at", view(image.built_at)}};
}

Status list_templates(Call& call) {
  const node::Services& services = call.control.node.services();
  Page page = TRY(Page::requested(call));
  for (const node::TemplateRecord& image : services.templates.list(call.principal.tenant)) {
    if (image.name > page.last_key()) page.add(image.name, describe(image, services));
  }
  return call.reply(200, page.body());
}

Status get_template(Call& call) {
  const node::Services& services = call.control.node.services();
  return call.reply(
      200, describe(TRY(services.templates.find(call.parameter("template_name"), call.principal.tenant)),
                    services));
}

}  // namespace

void add_template_routes(Routes& routes) {
  routes.add("GET", "/v1/templates", list_templates);
  routes.add("GET", "/v1/templates/{template_name}", get_template);
}

}  // namespace space::api::native
