#include "sandboxes/state/record.h"

namespace space::sandboxes {

tenants::Holdings share_of(const SandboxRecord& record) {
  if (is_ending(record.state)) return {};
  const bool is_stored =
      is_stored_away(record.state) || (record.state == State::stopping && record.machine_id.empty());
  if (is_stored) return {.sandboxes = 1};
  const snapshots::Resources& size = record.origin.resources;
  return {.sandboxes = 1, .active_sandboxes = 1, .vcpus = size.vcpu, .memory_mib = size.memory_mib};
}

snapshots::Confinement confinement_of(const Wish& wish) {
  snapshots::Confinement kept{wish.network.policy, wish.ports.is_public};
  if (kept.policy) {
    kept.policy->network_credential_rules.reset();
    kept.policy->header_rules.reset();
  }
  return kept;
}

}  // namespace space::sandboxes
