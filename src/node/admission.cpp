#include "node/admission.h"

#include "storage/snapshot_store.h"

namespace space::node {
namespace {

Failure over_quota(const std::string& tenant, const char* quota, uint64_t limit, uint64_t held) {
  Failure failure = fail(Code::quota_exceeded, "this would exceed the quota of tenant ", tenant, " on ",
                         quota, ", which is ", limit, "; it holds ", held);
  failure.error().details["quota"] = quota;
  return failure;
}

}  // namespace

Holdings share_of(const SandboxRecord& record) {
  switch (record.state) {
    case State::deleting:
    case State::deleted:
      return {};
    case State::stopped:
    case State::suspended:
    case State::failed:
      return {.sandboxes = 1};
    case State::stopping:
      if (record.machine_id.empty()) return {.sandboxes = 1};
      break;
    default:
      break;
  }
  const Resources& size = record.origin.resources;
  return {.sandboxes = 1, .active_sandboxes = 1, .vcpus = size.vcpu, .memory_mib = size.memory_mib};
}

Status check_quota(const std::string& tenant, const Quota& quota, const Holdings& held,
                   const Holdings& wanted) {
  const auto fits = [&](const char* name, std::optional<uint64_t> limit,
                        uint64_t Holdings::* part) -> Status {
    // A tenant whose quota was lowered keeps what it has.
    if (!limit || wanted.*part <= std::max(*limit, held.*part)) return {};
    return over_quota(tenant, name, *limit, held.*part);
  };
  TRY(fits("sandboxes", quota.sandboxes, &Holdings::sandboxes));
  TRY(fits("vcpus", quota.vcpus, &Holdings::vcpus));
  return fits("memory_mib", quota.memory_mib, &Holdings::memory_mib);
}

std::string key_domain(std::string_view tenant) {
  return tenant.empty() ? "shared" : concat("tenant-", tenant);
}

void Admission::Account::count_time() {
  const Duration passed = std::chrono::floor<Duration>(Steady::now() - counted_until);
  counted_until += passed;
  consumed.sandbox_ms += total.active_sandboxes * passed.count();
  consumed.vcpu_ms += total.vcpus * passed.count();
  consumed.memory_mib_ms += total.memory_mib * passed.count();
}

Holdings Admission::Account::total_with(const std::string& sandbox_id, const Holdings& share) const {
  const auto found = by_sandbox.find(sandbox_id);
  const Holdings before = found == by_sandbox.end() ? Holdings() : found->second;
  return {.sandboxes = total.sandboxes - before.sandboxes + share.sandboxes,
          .active_sandboxes = total.active_sandboxes - before.active_sandboxes + share.active_sandboxes,
          .vcpus = total.vcpus - before.vcpus + share.vcpus,
          .memory_mib = total.memory_mib - before.memory_mib + share.memory_mib};
}

void Admission::Account::set(const std::string& sandbox_id, const Holdings& share) {
  count_time();
  total = total_with(sandbox_id, share);
  if (share == Holdings()) {
    by_sandbox.erase(sandbox_id);
  } else {
    by_sandbox[sandbox_id] = share;
  }
}

void Admission::set_quota(const std::string& tenant, const Quota& quota) {
  const std::scoped_lock lock(mutex_);
  accounts_[tenant].quota = quota;
}

Quota Admission::quota(const std::string& tenant) {
  const std::scoped_lock lock(mutex_);
  return accounts_[tenant].quota;
}

Status Admission::check_key(const std::string& tenant, Work work) const {
  return key_check_ ? key_check_(tenant, work) : Status();
}

Status Admission::check_start(const std::string& tenant) const {
  if (drained_) return fail(Code::no_capacity, "the node is drained, and starts no sandbox");
  return check_key(tenant, Work::new_work);
}

Result<uint64_t> Admission::stored_bytes(const std::string& tenant) {
  return store_.stored_bytes(key_domain(tenant));
}

Status Admission::check_storage(const std::string& tenant) {
  const std::optional<uint64_t> limit = tenant.empty() ? std::nullopt : quota(tenant).stored_bytes;
  if (!limit) return {};
  const uint64_t held = TRY(stored_bytes(tenant));
  if (held >= *limit) return over_quota(tenant, "stored_bytes", *limit, held);
  return {};
}

Status Admission::admit(const SandboxRecord& record) {
  const Holdings share = share_of(record);
  const std::scoped_lock lock(mutex_);
  Account& account = accounts_[record.tenant];
  TRY(check_quota(record.tenant, account.quota, account.total, account.total_with(record.id, share)));
  account.set(record.id, share);
  return {};
}

void Admission::account(const SandboxRecord& record) {
  const std::scoped_lock lock(mutex_);
  accounts_[record.tenant].set(record.id, share_of(record));
}

void Admission::forget(const SandboxRecord& record) {
  const std::scoped_lock lock(mutex_);
  accounts_[record.tenant].set(record.id, {});
}

Holdings Admission::holdings(const std::string& tenant) {
  const std::scoped_lock lock(mutex_);
  return accounts_[tenant].total;
}

std::map<std::string, Consumption> Admission::take_consumption() {
  std::map<std::string, Consumption> taken;
  const std::scoped_lock lock(mutex_);
  for (auto& [tenant, account] : accounts_) {
    account.count_time();
    if (account.consumed.sandbox_ms > 0) taken[tenant] = std::exchange(account.consumed, {});
  }
  return taken;
}

}  // namespace space::node
