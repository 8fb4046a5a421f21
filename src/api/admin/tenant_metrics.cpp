#include "api/admin/tenant_metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

namespace space::api::admin {

std::string render_tenant_metrics(const Site& site) {
  prometheus::Registry registry;
  auto& requests = prometheus::BuildCounter()
                       .Name("spaceport_requests_total")
                       .Help("Requests with an API key, by their outcome")
                       .Register(registry);
  for (const auto& [kind, count] : site.control.gate.counts())
    requests.Add({{"tenant", kind.first}, {"outcome", kind.second}}).Increment(static_cast<double>(count));
  for (const tenants::Tenant& tenant : site.control.tenants.list()) {
    const auto set = [&](const char* name, const char* help, uint64_t value) {
      auto& family = prometheus::BuildGauge().Name(name).Help(help).Register(registry);
      family.Add({{"tenant", tenant.name}}).Set(static_cast<double>(value));
    };
    const tenants::Holdings holds = site.control.admission.holdings_here(tenant.name);
    set("spaceport_tenant_sandboxes", "A tenant's sandboxes, in any state", holds.sandboxes);
    set("spaceport_tenant_vcpus", "The processors of a tenant's VMs", holds.vcpus);
    set("spaceport_tenant_memory_bytes", "The memory of a tenant's VMs", holds.memory_mib * kMiB);
    set("spaceport_tenant_key_available", "Whether a tenant's encryption key was given when last asked for",
        site.control.encryption.is_available(tenant) ? 1 : 0);
  }
  return prometheus::TextSerializer().Serialize(registry.Collect());
}

}  // namespace space::api::admin
