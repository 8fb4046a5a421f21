// Keeps each domain's data keys in `objects`, wrapped by the local master key or by a customer's. Without a
// customer's key, `current` still gives a key to write with, which `find` gives only once that key is back.
#pragma once

#include <memory>
#include <mutex>

#include "keys/key_object.h"
#include "storage/cipher.h"
#include "storage/object_store.h"

namespace space::keys {

struct KeyRingOptions {
  Duration unwrapped_time = 60s;  // How long an unwrapped key is used before its provider is asked again.
  AwsCredentials aws;
  bool is_shared = false;  // Other processes may change the keys, one at a time.
};

struct KeyReport {
  std::string name;  // Of the key that wraps the domain's.
  KeySource source;  // Without its token.
  Timestamp wrapped_at;
  std::optional<Error> problem;
};

// Safe from any thread.
class StoredKeyRing final : public storage::KeyRing {
 public:
  // `objects` must outlive it.
  StoredKeyRing(storage::ObjectStore& objects, std::unique_ptr<KeyProvider> master,
                KeyRingOptions options = {})
      : objects_(objects), master_(std::move(master)), options_(std::move(options)) {}

  Result<storage::DataKey> current(std::string_view domain) override;
  Result<storage::DataKey> find(std::string_view domain, std::string_view key_id) override;

  Duration unwrapped_time() const { return options_.unwrapped_time; }
  // Whether the domain's data can be read now.
  Status check(std::string_view domain);
  // Its provider's last refusal, unless it has given the key since. Asks nobody.
  std::optional<Error> revocation(std::string_view domain);
  // Asks the provider now. A refusal drops the keys at once; without an answer they last their time.
  Status refresh(std::string_view domain);
  // Wipes the keys whose time is up.
  void forget_expired();
  // Another process has changed them: the next use reads them again. Waits for nothing.
  void forget_cached(std::string_view domain);

  // Wipes the domain's keys from memory, and never gives or makes one again. Waits for nothing.
  void renounce(std::string_view domain);
  // Also removes them from the store, which leaves all of the domain's data unreadable.
  Status destroy(std::string_view domain);

  Result<KeyReport> report(std::string_view domain);
  // Wraps the domain's keys with another key, and adds a data key. Given the key that it already has, this
  // only replaces the way to reach it.
  Status move(std::string_view domain, const KeySource& to);
  // Wraps them afresh, with the newest version of the same key.
  Status rewrap(std::string_view domain);

 private:
  struct Stored {
    KeyObject object;
    std::optional<CustomerPart> customer;
  };

  struct Domain {
    std::mutex asking;  // Held for each change, before mutex_.
    std::optional<Stored> stored;
    std::optional<DomainKeys> keys;
    Deadline expires;
    std::optional<Error> problem;
    Deadline problem_expires;
    Deadline next_renewal;
    bool is_renounced = false;
    bool is_destroyed = false;    // Needs `asking`.
    bool has_changed = false;     // Since the last read began.
    std::optional<Error> unread;  // Why the last read gave what an earlier one had.
  };

  Domain& domain_named(std::string_view domain);
  // Nothing if the domain has no keys yet.
  Result<std::optional<DomainKeys>> load(std::string_view domain);
  Result<DomainKeys> load_or_create(std::string_view domain);
  Result<bool> has_data(std::string_view domain);
  std::optional<Stored> last_read(Domain& known);
  // These need the domain's `asking`.
  Result<std::optional<Stored>> read(const std::string& name, Domain& known);
  Result<std::optional<Stored>> read_newest(const std::string& name, Domain& known);
  Result<DomainKeys> unwrap(const std::string& name, const Stored& stored, Domain& known);
  Result<DomainKeys> unwrap_and_keep(const std::string& name, const Stored& stored, Domain& known);
  Result<DomainKeys> keep(Result<DomainKeys> keys, Deadline expires, Domain& known);
  Status replace(const std::string& name, const DomainKeys& keys, const KeySource& source, Domain& known);

  storage::ObjectStore& objects_;
  const std::unique_ptr<KeyProvider> master_;
  const KeyRingOptions options_;
  std::mutex mutex_;
  std::map<std::string, Domain, std::less<>> domains_;
};

}  // namespace space::keys
