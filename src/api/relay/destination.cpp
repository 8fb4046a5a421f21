#include "api/relay/destination.h"

#include <random>

#include "api/e2b/traffic.h"
#include "api/planes.h"
#include "base/digest.h"
#include "base/ids.h"
#include "control/template_builds.h"
#include "node/sandbox_id.h"
#include "node/shared_ledger.h"

namespace space::api::relay {
namespace {

constexpr size_t kOwnersRemembered = 100'000;

enum class Subject : uint8_t { create, sandbox, build, e2b_build };

// A tenant's builds and uploads keep to one node, since a build reads its uploads from that node's pool.
const http::Router<Subject>& subjects() {
  static const http::Router<Subject> kSubjects = [] {
    http::Router<Subject> routes;
    for (const std::string_view version : {"/v1", "/v2", ""}) {
      routes.add("POST", concat(version, "/sandboxes"), Subject::create);
      routes.add("*", concat(version, "/sandboxes/{id...}"), Subject::sandbox);
      routes.add("*", concat(version, "/templates/{name}/builds/{id...}"), Subject::e2b_build);
    }
    for (const std::string_view pattern :
         {"/v1/template-builds/{id...}", "/v1/template-builds", "/v1/template-uploads/{hash}",
          "/v3/templates", "/templates/{name}/files/{hash}", "/template-files/{hash}"})
      routes.add("*", pattern, Subject::build);
    return routes;
  }();
  return kSubjects;
}

// What comes before the action or the next segment.
std::string first_id(std::string_view rest) {
  return http::percent_decode(rest.substr(0, rest.find_first_of("/:"))).value_or("");
}

// As both APIs have it. What is wrong with it is the node's to say.
struct CreateWish {
  std::optional<std::string> snapshot;
  std::optional<std::string> templateID;
  std::optional<vmm::Isolation> require_isolation;
  node::RequestedResources resources;
  std::optional<uint32_t> memoryMB;
};
BOOST_DESCRIBE_STRUCT(CreateWish, (), (snapshot, templateID, require_isolation, resources, memoryMB))

}  // namespace

std::vector<cluster::PeerPtr> Destinations::any_node() const {
  thread_local std::minstd_rand random(std::random_device{}());
  std::vector<cluster::PeerPtr> nodes = directory_.nodes();
  std::erase_if(nodes, [](const cluster::PeerPtr& node) { return !node->answers(); });
  std::ranges::shuffle(nodes, random);
  std::ranges::stable_sort(nodes, {}, [](const cluster::PeerPtr& node) {
    return std::pair(node->is_silent(), !node->takes_sandboxes());
  });
  return nodes;
}

Result<std::vector<cluster::PeerPtr>> Destinations::owner_of(const std::string& sandbox_id) {
  std::unique_lock lock(mutex_);
  if (const auto known = owners_.find(sandbox_id); known != owners_.end()) {
    if (cluster::PeerPtr node = directory_.holder_of(known->second)) return std::vector{std::move(node)};
  }
  lock.unlock();
  const std::optional<int64_t> epoch = TRY(directory_.owner_of(sandbox_id));
  if (!epoch) return any_node();
  cluster::PeerPtr node = directory_.holder_of(*epoch);
  if (!node) return std::vector<cluster::PeerPtr>();
  lock.lock();
  // Ids sort by age.
  if (owners_.size() >= kOwnersRemembered) owners_.erase(owners_.begin());
  owners_[sandbox_id] = *epoch;
  return std::vector{std::move(node)};
}

void Destinations::forget_owner(const std::string& sandbox_id) {
  const std::scoped_lock lock(mutex_);
  owners_.erase(sandbox_id);
}

Result<std::string> Destinations::tenant_of(const http::Request& request) {
  const bool is_native = route_path(request).starts_with("/v1/");
  return TRY(keys_.authenticate(api_key_of(request, !is_native))).tenant;
}

Result<std::optional<std::string>> Destinations::tenant_of_create(const http::Request& request) {
  const auto match = subjects().find(request.method, route_path(request));
  if (match.route == nullptr || match.route->target != Subject::create) return std::nullopt;
  return TRY(tenant_of(request));
}

Result<Destination> Destinations::of_create(const std::string& tenant, std::string_view body) {
  const json::value given = parse_json(body).value_or(json::value());
  CreateWish wish = from_json<CreateWish>(given).value_or(CreateWish());
  if (wish.memoryMB) wish.resources.memory_mib = wish.memoryMB;
  std::string reference = wish.snapshot.value_or(wish.templateID.value_or(""));
  const json::value* named = given.is_object() ? given.get_object().if_contains("template") : nullptr;
  const bool names_template = named != nullptr && named->is_string();
  if (names_template) reference = std::string_view(named->get_string());

  cluster::Demand demand{.memory_mib = wish.resources.over({}).memory_mib,
                         .needs_hardware = wish.require_isolation == vmm::Isolation::hardware,
                         .tenant = tenant,
                         .template_name = node::TemplateReference(reference).name,
                         .resources = wish.resources};
  if (!names_template) {
    for (const node::SnapshotRecord& snapshot : TRY(database_.records<node::SnapshotRecord>(
             "SELECT record FROM snapshots WHERE tenant = $1 AND (id = $2 OR label_name = $3) ORDER BY id "
             "DESC LIMIT 1",
             {tenant, reference, node::SnapshotScope::label_name(tenant, reference)}))) {
      demand.memory_mib = snapshot.origin.resources.memory_mib;
      demand.fingerprint = snapshot.fingerprint;
      demand.snapshot_node = snapshot.node_id;
    }
  }
  std::vector<cluster::PeerPtr> nodes = directory_.choose(demand);
  // One that seems drained may no longer be, and otherwise says why it will not.
  std::ranges::copy_if(any_node(), std::back_inserter(nodes),
                       [](const cluster::PeerPtr& node) { return !node->takes_sandboxes(); });
  return Destination{.nodes = std::move(nodes), .is_create = true};
}

Result<Destination> Destinations::of_build(const http::Request& request, const std::string& build_id) {
  for (const control::Row& row :
       TRY(database_.query("SELECT epoch FROM template_builds WHERE id = $1 AND ended_at = 0", {build_id}))) {
    if (cluster::PeerPtr node = directory_.holder_of(cluster::number_in(row, 0)))
      return Destination{.nodes = {std::move(node)}};
  }
  const std::string tenant = route_path(request).starts_with("/template-files/")
                                 ? std::string(request.query_value("tenant").value_or(""))
                                 : TRY(tenant_of(request));
  // A drained node would take a build, and then fail it.
  TRY(directory_.refresh());
  std::vector<cluster::PeerPtr> nodes = any_node();
  std::ranges::sort(nodes, {}, [&](const cluster::PeerPtr& node) {
    return std::pair(!node->takes_sandboxes(), sha256(concat(tenant, ' ', node->id)));
  });
  return Destination{.nodes = std::move(nodes)};
}

Result<Destination> Destinations::of_control(const http::Request& request) {
  auto match = subjects().find(request.method, route_path(request));
  if (match.route == nullptr) return Destination{.nodes = any_node()};
  const std::string id = first_id(match.parameters["id"]);
  if (match.route->target == Subject::build) return of_build(request, id);
  if (match.route->target == Subject::e2b_build)
    return of_build(request, concat(control::kBuildIdPrefix, id));
  if (std::string full = node::full_id(id); is_id(node::kSandboxIdPrefix, full))
    return Destination{.sandbox_id = std::move(full)};
  return Destination{.nodes = any_node()};
}

Result<Destination> Destinations::of_data(const http::Request& request) {
  constexpr std::string_view kSessions = "/v1/sessions/";
  std::string sandbox_id;
  if (e2b::is_sandbox_traffic(ingress_, request)) {
    // Anyone can ask for this search, so it never has more than one connection and one processor.
    std::unique_lock searching(search_mutex_, std::defer_lock);
    const auto all_ids = [&]() -> Result<std::vector<std::string>> {
      searching.lock();
      std::vector<std::string> ids;
      for (control::Row& row :
           TRY(database_.query("SELECT id FROM sandboxes WHERE deleted_at IS NULL ORDER BY id DESC")))
        ids.push_back(std::move(row.at(0)));
      return ids;
    };
    const Result<control::Ingress::Address> address = e2b::find_address(ingress_, request, all_ids);
    if (!address && address.error().code == Code::unavailable) return Failure(address.error());
    if (address) sandbox_id = address->sandbox_id;
  } else if (const std::string_view path = route_path(request); path.starts_with(kSessions)) {
    for (const control::Row& row : TRY(database_.query("SELECT sandbox_id FROM sessions WHERE id = $1",
                                                       {first_id(path.substr(kSessions.size()))})))
      sandbox_id = row.at(0);
  }
  if (is_id(node::kSandboxIdPrefix, sandbox_id)) return Destination{.sandbox_id = std::move(sandbox_id)};
  return Destination{.nodes = any_node()};
}

}  // namespace space::api::relay
