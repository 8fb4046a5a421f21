#include "api/relay/replica_plane.h"

#include "api/e2b/replies.h"
#include "api/json_body.h"
#include "api/native/errors.h"
#include "api/planes.h"

namespace space::api::relay {
namespace {

constexpr std::string_view kNoNodeServes = "no node can serve this just now";
// Long enough for a node's server to restart.
constexpr Duration kNodeWaitTime = 15s;
constexpr Duration kNodeLookPeriod = 250ms;

}  // namespace

Status ReplicaPlane::answer_readiness(http::Exchange& exchange) const {
  for (const cluster::PeerPtr& node : directory_.nodes()) {
    if (!node->takes_sandboxes() || node->is_silent()) continue;
    return exchange.reply(readiness_reply(node->report.status.runtime, node->report.isolation));
  }
  return exchange.reply(unreadiness_reply("no node takes sandboxes"));
}

// Each node has the samples of its own sandboxes.
Status ReplicaPlane::gather_metrics(http::Exchange& exchange, Passage& passage) const {
  json::object all;
  bool was_answered = false;
  for (const cluster::PeerPtr& node : destinations_.any_node()) {
    const Result<http::Response> reply = passage.ask(*node);
    // Its sandboxes have no new samples.
    if (!reply) continue;
    if (reply->status != 200) return exchange.reply(*reply);
    was_answered = true;
    auto own = TRY(decode_json<std::map<std::string, json::object>>(reply->body));
    for (const auto& sample : own["sandboxes"]) all[sample.key()] = sample.value();
  }
  if (!was_answered) return fail(Code::unavailable, kNoNodeServes);
  return exchange.reply(native::json_response(200, {{"sandboxes", all}}));
}

Status ReplicaPlane::deliver(http::Exchange& exchange, Passage& passage,
                             const std::function<Result<Destination>()>& find) {
  using Outcome = Passage::Outcome;
  for (Deadline deadline = after(kNodeWaitTime); Steady::now() < deadline && !exchange.client_gone();) {
    Destination to = TRY(find());
    if (to.caller) TRY(exchange.count_for(*to.caller));
    if (!to.sandbox_id.empty()) to.nodes = TRY(destinations_.owner_of(to.sandbox_id));
    Outcome outcome = Outcome::unreachable;
    for (const cluster::PeerPtr& node : to.nodes) {
      if (!node->answers()) continue;
      const bool has_other = to.is_create && node != to.nodes.back();
      outcome = TRY(passage.offer(*node, to.sandbox_id,
                                  has_other ? Passage::IfFull::hold_back : Passage::IfFull::pass_refusal_on));
      if (outcome == Outcome::answered) return {};
      if (outcome == Outcome::moved) break;
    }
    destinations_.forget_owner(to.sandbox_id);
    // The wait for a move does not count.
    if (outcome == Outcome::moved) deadline = std::max(deadline, after(kNodeWaitTime / 2));
    std::this_thread::sleep_for(outcome == Outcome::moved ? 10ms : kNodeLookPeriod);
  }
  return fail(Code::unavailable, passage.obstacle().empty() ? kNoNodeServes : passage.obstacle());
}

Status ReplicaPlane::pass_create(http::Exchange& exchange, Passage& passage, const std::string& tenant) {
  TRY(passage.hold_body(limits::kJsonBodyBytes));
  const http::Shares::Part memory =
      TRY(exchange.reserve(http::Memory::parsed, parsed_size_of(passage.body())));
  // What is wrong with it is the node's to say.
  const json::value body = parse_json(passage.body()).value_or(json::value());
  return deliver(exchange, passage, [&] { return destinations_.of_create(tenant, body); });
}

Status ReplicaPlane::pass_control(http::Exchange& exchange, Passage& passage) {
  using native::On;
  const http::Request& request = exchange.request();
  const bool for_e2b = is_for_e2b(request);
  const native::Routes::Match match = find_control_route(request, for_e2b);
  const On on = match.route != nullptr ? match.route->target.on : On::any_node;
  if (on == On::own_node)
    return fail(Code::not_found, "in a cluster, each node serves its own ", request.path);
  std::string tenant;
  if (match.route != nullptr && match.route->target.access != tenants::Access::keyless) {
    const tenants::Principal asker = TRY(destinations_.owner_of_key(api_key_of(request, for_e2b)));
    TRY(exchange.count_for({.name = asker.key_id}));
    tenant = asker.tenant;
  } else if (on == On::builder) {
    tenant = request.query_value("tenant").value_or("");
  }
  if (on == On::new_home) return pass_create(exchange, passage, tenant);
  TRY(passage.hold_small_body());
  if (on == On::every_node && request.method == "GET") return gather_metrics(exchange, passage);
  return deliver(exchange, passage, [&] { return destinations_.of_control(match, tenant); });
}

Status ReplicaPlane::dispatch(http::Exchange& exchange) {
  const http::Request& request = exchange.request();
  Passage passage(exchange, plane_, links_, directory_);
  if (plane_ == cluster::Plane::data) {
    TRY(passage.hold_small_body());
    return deliver(exchange, passage, [&] { return destinations_.of_data(request); });
  }
  const std::string_view path =
      request.method == "GET" || request.method == "HEAD" ? route_path(request) : "";
  if (path == "/healthz") return exchange.reply(liveness_reply());
  if (path == "/readyz") return answer_readiness(exchange);
  return pass_control(exchange, passage);
}

void ReplicaPlane::handle(http::Exchange& exchange) {
  const Status handled = dispatch(exchange);
  if (handled || exchange.replied()) return;
  const http::Request& request = exchange.request();
  const std::string_view path = route_path(request);
  const bool is_native = path.starts_with("/v1/") || path.starts_with("/admin/");
  const std::string request_id = request_id_of(request);
  exchange.common_headers().set("x-request-id", request_id);
  if (!is_native) {
    std::ignore = exchange.reply(e2b::error_reply(handled.error()));
  } else if (plane_ == cluster::Plane::data) {
    std::ignore = exchange.reply(native::data_plane_error(handled.error()));
  } else {
    std::ignore = exchange.reply(native::control_plane_error(handled.error(), request_id));
  }
}

http::Response ReplicaPlane::refuse(const Error& error) {
  return plane_ == cluster::Plane::data ? native::data_plane_error(error) : control_plane_refusal(error);
}

}  // namespace space::api::relay
