// Sandboxes whose holders keep them running by renewing a Term. Each call waits until its work is
// done.
#pragma once

#include "sandboxes/requests/sandboxes.h"

namespace space::sandboxes {

Status check_retention(const std::optional<Duration>& retention);

// From now, be that sooner or later than it was to end. One with no lease gets one that removes it.
Status set_lease(Sandbox& sandbox, Duration length);
// Never shortens it, so one with no lease is left alone.
Status extend_lease(Sandbox& sandbox, Duration length);
Status set_retention(Sandbox& sandbox, const std::optional<Duration>& retention);

struct SleepRequest {
  bool with_memory = true;
  bool needs_live_agent = false;
};

struct ResumeRequest {
  Duration lease_length{};
  bool with_memory = true;
  snapshots::RequestedResources resources;  // Other ones take a boot.
};

class Terms {
 public:
  Terms(Sandboxes& sandboxes, Operations& operations) : sandboxes_(sandboxes), operations_(operations) {}

  // Fails with conflict if it sleeps already.
  Status put_to_sleep(const tenants::Principal& principal, const std::string& id,
                      const SleepRequest& request);
  // Whether it had to be woken. One that runs only has its term extended.
  Result<bool> resume(const tenants::Principal& principal, const std::string& id,
                      const ResumeRequest& request);

 private:
  Status act_and_wait(const tenants::Principal& principal, const std::string& id, Action action);

  Sandboxes& sandboxes_;
  Operations& operations_;
  KeyedMutex resuming_;  // By sandbox.
};

}  // namespace space::sandboxes
