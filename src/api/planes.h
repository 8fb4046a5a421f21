// What answers on each of the two listeners.
#pragma once

#include "api/native/call.h"

namespace space::api {

// The caller's, or a new one.
std::string request_id_of(const http::RequestHead& request);

// A cluster's API replicas give these too.
http::Response liveness_reply();
http::Response readiness_reply(std::string_view runtime, runtime::Isolation isolation);
http::Response unreadiness_reply(std::string_view why);
http::Response control_plane_refusal(const Error& error);

// Takes API keys.
class ControlPlane final : public http::Handler {
 public:
  explicit ControlPlane(Site& site) : site_(site) {}

  void handle(http::Exchange& exchange) override { handle(exchange, {}, {}); }
  // For a cluster's node: a failed `precondition` is the reply, and `before_refusing` may add headers to any
  // error's.
  void handle(http::Exchange& exchange, const Status& precondition,
              const std::function<void(const Error&)>& before_refusing);
  http::Response refuse(const Error& error) override { return control_plane_refusal(error); }

 private:
  Status dispatch(http::Exchange& exchange, bool for_e2b);
  Status answer_probe(http::Exchange& exchange) const;

  Site& site_;
};

// Takes only the tokens of sessions and sandboxes, so what a guest serves here never shares an origin with a
// key.
class DataPlane final : public http::Handler {
 public:
  explicit DataPlane(Site& site);

  void handle(http::Exchange& exchange) override;
  http::Response refuse(const Error& error) override;

 private:
  Site& site_;
  native::Routes routes_;
};

// The control plane's routes, in both dialects. A server serves by them, and a replica chooses a node by
// them.
// SPACE's shared hosts serve everything under /api as well.
std::string_view route_path(const http::RequestHead& request);

// A route of E2B's that this server lacks is refused in E2B's words too.
bool is_for_e2b(const http::RequestHead& request);
std::string_view api_key_of(const http::RequestHead& request, bool for_e2b);

native::Routes::Match find_control_route(const http::RequestHead& request, bool for_e2b);

}  // namespace space::api
