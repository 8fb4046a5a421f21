// What each tenant holds on this node, and whether it may have more.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>

#include "node/records.h"

namespace space::storage {
class SnapshotStore;
}

namespace space::node {

// The domain whose keys cover all that is stored for a tenant or, without one, for all of them.
std::string key_domain(std::string_view tenant);

// What is not set has no limit.
struct Quota {
  std::optional<uint64_t> sandboxes;
  std::optional<uint64_t> vcpus;
  std::optional<uint64_t> memory_mib;
  std::optional<uint64_t> stored_bytes;
  std::optional<uint64_t> requests_per_minute;
};
BOOST_DESCRIBE_STRUCT(Quota, (), (sandboxes, vcpus, memory_mib, stored_bytes, requests_per_minute))

// All but the first count only the sandboxes that have a VM, or are getting one.
struct Holdings {
  uint64_t sandboxes = 0;
  uint64_t active_sandboxes = 0;
  uint64_t vcpus = 0;
  uint64_t memory_mib = 0;

  bool operator==(const Holdings&) const = default;
};
BOOST_DESCRIBE_STRUCT(Holdings, (), (sandboxes, active_sandboxes, vcpus, memory_mib))

Holdings share_of(const SandboxRecord& record);
// Fails with quota_exceeded if a tenant that holds `held` may not hold `wanted`.
Status check_quota(const std::string& tenant, const Quota& quota, const Holdings& held,
                   const Holdings& wanted);

// Holdings, times the milliseconds that they were held.
struct Consumption {
  uint64_t sandbox_ms = 0;
  uint64_t vcpu_ms = 0;
  uint64_t memory_mib_ms = 0;
};

// New work needs the tenant's key at hand. Work under way ends only when the key is revoked.
enum class Work : uint8_t { new_work, under_way };

// Safe from any thread.
class Admission {
 public:
  using KeyCheck = std::function<Status(const std::string& tenant, Work work)>;

  explicit Admission(storage::SnapshotStore& store) : store_(store) {}

  // Call before the node starts.
  void check_keys_with(KeyCheck check) { key_check_ = std::move(check); }
  void set_quota(const std::string& tenant, const Quota& quota);
  Quota quota(const std::string& tenant);
  void set_drained(bool drained) { drained_ = drained; }
  bool is_drained() const { return drained_; }

  // These four may ask a key's provider or the store, so hold no lock.
  Status check_key(const std::string& tenant, Work work) const;
  // Whether a VM may start or go on from a pause.
  Status check_start(const std::string& tenant) const;
  Status check_storage(const std::string& tenant);
  Result<uint64_t> stored_bytes(const std::string& tenant);

  // Counts the sandbox as this record has it. Fails with quota_exceeded if that takes more than is left.
  Status admit(const SandboxRecord& record);
  // The same for what is already so.
  void account(const SandboxRecord& record);

  void forget(const SandboxRecord& record);
  Holdings holdings(const std::string& tenant);
  // By tenant, since the last call.
  std::map<std::string, Consumption> take_consumption();

 private:
  struct Account {
    Quota quota;
    std::map<std::string, Holdings> by_sandbox;
    Holdings total;
    Consumption consumed;
    Steady::time_point counted_until = Steady::now();

    void count_time();
    Holdings total_with(const std::string& sandbox_id, const Holdings& share) const;
    void set(const std::string& sandbox_id, const Holdings& share);
  };

  storage::SnapshotStore& store_;
  KeyCheck key_check_;
  std::atomic<bool> drained_ = false;
  std::mutex mutex_;
  std::map<std::string, Account> accounts_;
};

}  // namespace space::node
