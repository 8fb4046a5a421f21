#include "tenants/usage_meter.h"

#include "base/limits.h"

namespace space::tenants {
namespace {

Timestamp hour_of(Timestamp time) {
  return std::chrono::floor<std::chrono::hours>(time);
}

}  // namespace

void UsageMeter::count_request(const std::string& tenant) {
  const std::scoped_lock lock(mutex_);
  ++requests_[tenant];
}

Status UsageMeter::flush() {
  const std::scoped_lock alone(flushing_);
  std::unique_lock lock(mutex_);
  for (const auto& [tenant, count] : std::exchange(requests_, {})) unbooked_[tenant].requests += count;
  lock.unlock();
  for (const auto& [tenant, more] : admission_.take_consumption()) {
    Consumption& consumed = unbooked_[tenant].consumed;
    consumed.sandbox_ms += more.sandbox_ms;
    consumed.vcpu_ms += more.vcpu_ms;
    consumed.memory_mib_ms += more.memory_mib_ms;
  }
  if (unbooked_.empty()) return {};
  TRY(database_.transaction(db::Survives::server_crash, [&]() -> Status {
    for (const auto& [tenant, used] : unbooked_) {
      TRY(database_.execute(
          "INSERT INTO tenant_usage VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (tenant, hour) DO UPDATE SET "
          "requests = tenant_usage.requests + $3, sandbox_ms = tenant_usage.sandbox_ms + $4, "
          "vcpu_ms = tenant_usage.vcpu_ms + $5, memory_mib_ms = tenant_usage.memory_mib_ms + $6",
          {tenant, hour_of(now()), used.requests, used.consumed.sandbox_ms, used.consumed.vcpu_ms,
           used.consumed.memory_mib_ms}));
    }
    return {};
  }));
  unbooked_.clear();
  return {};
}

Result<TenantUsage> UsageMeter::usage(const std::string& tenant, Timestamp since, Timestamp until) {
  TRY(flush());
  const auto sums = TRY(database_.rows<uint64_t, uint64_t, uint64_t, uint64_t>(
      "SELECT coalesce(sum(requests), 0), coalesce(sum(sandbox_ms), 0), coalesce(sum(vcpu_ms), 0), "
      "coalesce(sum(memory_mib_ms), 0) FROM tenant_usage WHERE tenant = $1 AND hour >= $2 AND hour < $3",
      {tenant, hour_of(since), until}));
  const auto [requests, sandbox_ms, vcpu_ms, memory_mib_ms] = sums.at(0);
  const uint64_t stored_bytes = TRY(admission_.stored_bytes(tenant));
  return TenantUsage{
      TRY(holdings_of(database_, tenant)), stored_bytes, {sandbox_ms, vcpu_ms, memory_mib_ms}, requests};
}

Status UsageMeter::forget_old() {
  return database_.execute("DELETE FROM tenant_usage WHERE hour < $1", {now() - limits::kUsageTime});
}

}  // namespace space::tenants
