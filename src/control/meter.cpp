#include "control/meter.h"

#include "control/tenant_limits.h"

namespace space::control {
namespace {

Timestamp hour_of(Timestamp time) {
  return std::chrono::floor<std::chrono::hours>(time);
}

}  // namespace

void Meter::count_request(const std::string& tenant) {
  const std::scoped_lock lock(mutex_);
  ++unbooked_[tenant].requests;
}

Status Meter::flush() {
  const std::scoped_lock lock(mutex_);
  for (const auto& [tenant, more] : admission_.take_consumption()) {
    node::Consumption& consumed = unbooked_[tenant].consumed;
    consumed.sandbox_ms += more.sandbox_ms;
    consumed.vcpu_ms += more.vcpu_ms;
    consumed.memory_mib_ms += more.memory_mib_ms;
  }
  if (unbooked_.empty()) return {};
  const auto number = [](uint64_t count) { return static_cast<int64_t>(count); };
  TRY(database_.transaction(Survives::server_crash, [&]() -> Status {
    for (const auto& [tenant, used] : unbooked_) {
      TRY(database_.execute(
          "INSERT INTO tenant_usage VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (tenant, hour) DO UPDATE SET "
          "requests = tenant_usage.requests + $3, sandbox_ms = tenant_usage.sandbox_ms + $4, "
          "vcpu_ms = tenant_usage.vcpu_ms + $5, memory_mib_ms = tenant_usage.memory_mib_ms + $6",
          {tenant, hour_of(now()), number(used.requests), number(used.consumed.sandbox_ms),
           number(used.consumed.vcpu_ms), number(used.consumed.memory_mib_ms)}));
    }
    return {};
  }));
  unbooked_.clear();
  return {};
}

Result<TenantUsage> Meter::usage(const std::string& tenant, Timestamp since, Timestamp until) {
  TRY(flush());
  const std::vector<Row> rows =
      TRY(database_.query("SELECT SUM(requests), SUM(sandbox_ms), SUM(vcpu_ms), SUM(memory_mib_ms) "
                          "FROM tenant_usage WHERE tenant = $1 AND hour >= $2 AND hour < $3",
                          {tenant, hour_of(since), until}));
  const auto sum = [&](size_t column) { return parse_integer<uint64_t>(rows.at(0).at(column)).value_or(0); };
  const uint64_t stored_bytes = TRY(admission_.stored_bytes(tenant));
  const node::Holdings held = TRY(holdings(tenant));
  return TenantUsage{.holdings = held,
                     .stored_bytes = stored_bytes,
                     .consumed = {.sandbox_ms = sum(1), .vcpu_ms = sum(2), .memory_mib_ms = sum(3)},
                     .requests = sum(0)};
}

Result<node::Holdings> Meter::holdings(const std::string& tenant) {
  return fleet_ != nullptr ? fleet_->holdings(tenant) : admission_.holdings(tenant);
}

Status Meter::forget_old() {
  return database_.execute("DELETE FROM tenant_usage WHERE hour < $1", {now() - limits::kUsageTime});
}

}  // namespace space::control
