// What answers on each of the two listeners.
#pragma once

#include "api/native/call.h"

namespace space::api {

// Takes API keys.
class ControlPlane final : public http::Handler {
 public:
  explicit ControlPlane(Site& site);

  void handle(http::Exchange& exchange) override;
  http::Response refuse(const Error& error) override;

 private:
  bool is_for_e2b(const http::Request& request) const;
  Status dispatch(http::Exchange& exchange, bool for_e2b);
  Status answer_probe(http::Exchange& exchange) const;

  Site& site_;
  native::Routes routes_;
  native::Routes e2b_routes_;
  native::Routes keyless_routes_;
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

}  // namespace space::api
