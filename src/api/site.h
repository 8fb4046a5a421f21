#pragma once

#include <atomic>
#include <mutex>

#include "api/control.h"
#include "sandboxes/guest/ingress.h"
#include "sandboxes/guest/usage_history.h"

namespace space::api {

// What every API of one server shares.
class Site {
 public:
  Site(Control& served, const sandboxes::Ingress& way_in, std::string data_plane_url)
      : control(served),
        ingress(way_in),
        usage(served.local.node),
        public_data_url(std::move(data_plane_url)) {}

  Control& control;
  const sandboxes::Ingress& ingress;
  sandboxes::UsageHistory usage;
  const std::string public_data_url;  // Empty unless the operator gave one.

  // Until then only the probe and the API's description are served.
  bool is_ready() const { return ready_; }
  void set_ready() { ready_ = true; }

  // What the server is doing while it is not ready.
  std::string step() const {
    const std::scoped_lock lock(mutex_);
    return step_;
  }
  void set_step(std::string_view step) {
    const std::scoped_lock lock(mutex_);
    step_ = step;
    ready_ = false;
  }

  Status require_ready() const {
    if (ready_) return {};
    return Failure(
        Error{Code::unavailable, concat("the server is not ready: ", step()), {{"reason", "not_ready"}}});
  }

 private:
  std::atomic<bool> ready_ = false;
  mutable std::mutex mutex_;
  std::string step_ = "starting";
};

}  // namespace space::api
