// Sandboxes whose holders keep them running by renewing a node::Lease. Each call waits until its work is
// done.
#pragma once

#include "control/control.h"

namespace space::control {

// The operation once it has completed, or its error.
Result<Operation> complete(Control& control, Result<Operation> started);

Status check_retention(const std::optional<Duration>& retention);

// From now, be that sooner or later than it was to end. One with no lease gets one that removes it.
Status set_lease(node::Sandbox& sandbox, Duration length);
// Never shortens it, so one with no lease is left alone.
Status extend_lease(node::Sandbox& sandbox, Duration length);
Status set_retention(node::Sandbox& sandbox, const std::optional<Duration>& retention);

struct SleepRequest {
  bool with_memory = true;
  bool needs_live_agent = false;
};
// Fails with conflict if it sleeps already.
Status put_to_sleep(Control& control, const Principal& principal, const std::string& id,
                    const SleepRequest& request);

struct ResumeRequest {
  Duration lease_length{};
  bool with_memory = true;
  node::RequestedResources resources;  // Other ones take a boot.
};
// Whether it had to be woken. One that runs only has its lease extended.
Result<bool> resume(Control& control, const Principal& principal, const std::string& id,
                    const ResumeRequest& request);

}  // namespace space::control
