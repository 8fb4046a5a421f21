// Changes to network policies and secrets. Each has taken effect in running sandboxes when it returns.
#pragma once

#include <map>
#include <mutex>
#include <shared_mutex>

#include "control/egress.h"
#include "control/fleet.h"
#include "node/node.h"

namespace space::control {

// What a guest finds in a secret's placeholder variable.
inline constexpr std::string_view kPlaceholderValue = "spaceport-placeholder";

class Networks {
 public:
  using Edit = std::function<Status(node::NetworkSettings&)>;

  Networks(Egress& egress, node::Node& node, Fleet* fleet = nullptr)
      : egress_(egress), node_(node), fleet_(fleet) {}

  // Checks a new sandbox's settings, gives it its placeholders, and adds it to the node.
  Result<node::SandboxPtr> add_sandbox(node::SandboxRecord record);
  // Changes nothing.
  Status check_policy(node::SandboxRecord record, std::optional<gateway::Policy> policy);
  Result<node::NetworkSettings> change(node::Sandbox& sandbox, const Edit& edit);

  Result<SecretRecord> set_secret(const std::string& tenant, const std::string& name,
                                  const SecretChange& change);
  Status delete_secret(const std::string& tenant, const std::string& name);
  // Fails with failed_precondition while a sandbox's policy names it.
  Status delete_reference(const std::string& tenant, const std::string& id);

 private:
  // Held alone while a secret or a reference of the tenant changes, so that no sandbox takes one that is
  // going. No key service is called under it.
  std::shared_mutex& lock_of(const std::string& tenant);
  Status settle(node::SandboxRecord& record, const node::NetworkSettings& before);
  Result<std::vector<node::SandboxRecord>> sandboxes_of(const std::string& tenant) const;
  Status tell_gateways(const std::vector<std::string>& sandbox_ids);

  Egress& egress_;
  node::Node& node_;
  Fleet* fleet_;
  std::mutex mutex_;
  std::map<std::string, std::shared_mutex> locks_;
};

}  // namespace space::control
