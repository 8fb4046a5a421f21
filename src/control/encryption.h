// Watches each tenant's own key, and acts when it goes and when it returns.
#pragma once

#include "control/audit.h"
#include "control/tenants.h"
#include "keys/stored_key_ring.h"
#include "node/node.h"

namespace space::control {

enum class KeyState : uint8_t { available, unreachable, sealing, sealed, opening };
BOOST_DESCRIBE_ENUM(KeyState, available, unreachable, sealing, sealed, opening)

struct EncryptionStatus {
  keys::KeyReport key;
  KeyState state = KeyState::available;
  std::optional<std::string> delay;  // Why sealing or opening has not finished.
};

// Safe from any thread.
class Encryption {
 public:
  struct Hooks {
    std::function<Status(const std::string& tenant)> end_builds;
    std::function<Status()> trim_pool;
  };

  Encryption(Database& database, keys::StoredKeyRing& keys, Tenants& tenants, Audit& audit, node::Node& node,
             Hooks hooks);

  // Call once the node has started.
  void start();
  Result<EncryptionStatus> status(const std::string& tenant);
  Status move(const std::string& tenant, const keys::KeySource& to);
  Status rotate(const std::string& tenant);
  // Of the tenants that have been deleted: the first wipes them from memory, and waits for nothing.
  void forget_deleted_keys();
  Status destroy_deleted_keys();
  // By the last answer of its provider.
  bool is_available(const Tenant& tenant);

 private:
  struct Watch {
    bool asking = false;
    Deadline next_question;
    bool was_reachable = true;
    bool working = false;
    Deadline next_work;
    bool purged = false;
    bool has_sealed = false;  // This node has, and has not opened since.
    uint64_t key_changes = 0;
    std::optional<std::string> delay;
  };

  Status check(const std::string& tenant, node::Work work);
  void tend();
  void ask(const std::string& tenant);
  void work(const std::string& tenant);
  // Gives whether nothing is left in the clear.
  Result<bool> seal(const Tenant& tenant, const Error& revocation, bool was_purged);
  Status reopen(const std::string& tenant);
  Status change_keys(const std::string& tenant, const std::function<Status()>& change);

  Database& database_;
  keys::StoredKeyRing& keys_;
  Tenants& tenants_;
  Audit& audit_;
  node::Node& node_;
  const Hooks hooks_;
  std::mutex moving_;
  std::mutex mutex_;
  std::map<std::string, Watch> watches_;
  Tasks tasks_;
  std::optional<Periodic> watcher_;
};

}  // namespace space::control
