// What every request with an API key goes through, whichever API it is for.
#pragma once

#include "control/access.h"
#include "control/audit.h"
#include "control/meter.h"
#include "control/sandboxes.h"
#include "gateway/policy/token_bucket.h"

namespace space::control {

Role least_role(Access access);

// Safe from any thread.
class Gate {
 public:
  struct Request {
    Principal principal;
    Access access = Access::operate;
    bool changes = true;
    std::string method;
    std::string path;
    std::string sandbox_id;  // If the path names one.
  };
  // It may say more of what it did in the entry's `tenant` and `detail`.
  using Act = std::function<Status(AuditEntry&)>;
  // By tenant and outcome, since the server's start.
  using Counts = std::map<std::pair<std::string, std::string>, uint64_t>;

  Gate(node::Node& node, Sandboxes& sandboxes, Meter& meter, Audit& audit, Fleet* fleet = nullptr)
      : node_(node), sandboxes_(sandboxes), meter_(meter), audit_(audit), fleet_(fleet) {}

  // Runs `act` if the tenant's rate, the key's role and the tenant's encryption key allow it.
  Status pass(const Request& request, const Act& act);
  Counts counts();

 private:
  Status check_rate(const std::string& tenant);
  Status check_right(const Request& request);
  Status act_on_record(const Request& request, const Act& act);

  node::Node& node_;
  Sandboxes& sandboxes_;
  Meter& meter_;
  Audit& audit_;
  Fleet* fleet_;
  std::mutex mutex_;
  std::map<std::string, gateway::TokenBucket> buckets_;
  Counts counts_;
};

}  // namespace space::control
