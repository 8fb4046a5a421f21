#include "tenants/key_watch.h"

namespace space::tenants {

KeyWatch::KeyWatch(ApiKeys& keys) : keys_(keys), expiry_(1s, [this] { stop_ended(); }) {}

Status KeyWatch::check_locked(const std::vector<ApiKey>& keys) const {
  for (const ApiKey& key : keys) {
    TRY(key.check_valid());
    if (revoked_.contains(key.id)) return fail(Code::unauthorized, "the API key was revoked");
  }
  return {};
}

Result<std::stop_token> KeyWatch::follow_all(const std::string& name,
                                             const std::function<Result<std::vector<ApiKey>>()>& read_keys) {
  std::unique_lock lock(mutex_);
  auto watch = watches_.find(name);
  if (watch == watches_.end()) {
    lock.unlock();
    std::vector<ApiKey> keys = TRY(read_keys());
    lock.lock();
    watch = watches_.try_emplace(name, Watch{.keys = std::move(keys)}).first;
  }
  TRY(check_locked(watch->second.keys));
  return watch->second.ended.get_token();
}

Result<std::stop_token> KeyWatch::follow(const std::string& key_id) {
  return follow_all(key_id, [&]() -> Result<std::vector<ApiKey>> {
    Result<ApiKey> key = keys_.get(key_id);
    // As after a restore from a backup that is older than the key.
    if (!key && key.error().code == Code::not_found)
      return fail(Code::unauthorized, "the API key is unknown");
    return std::vector(1, TRY(std::move(key)));
  });
}

Result<std::stop_token> KeyWatch::follow_unnamed(const std::string& tenant, Timestamp since) {
  return follow_all(concat(tenant, ' ', to_rfc3339(since)), [&]() -> Result<std::vector<ApiKey>> {
    std::vector<ApiKey> keys = TRY(keys_.with_unnamed_tokens(tenant));
    std::erase_if(keys, [&](const ApiKey& key) {
      return key.revoked_at.value_or(since) < since || key.expires_at.value_or(since) < since;
    });
    if (keys.empty()) return fail(Code::unauthorized, "no API key can have obtained this token");
    return keys;
  });
}

Status KeyWatch::reload() {
  const std::vector<ApiKey> revoked = TRY(keys_.revoked());
  {
    const std::scoped_lock lock(mutex_);
    for (const ApiKey& key : revoked) revoked_.insert(key.id);
  }
  stop_ended();
  return {};
}

void KeyWatch::stop_ended() {
  std::vector<std::stop_source> ended;
  {
    const std::scoped_lock lock(mutex_);
    std::erase_if(watches_, [&](const auto& named) {
      const bool has_ended = !check_locked(named.second.keys);
      if (has_ended) ended.push_back(named.second.ended);
      return has_ended;
    });
  }
  for (std::stop_source& source : ended) source.request_stop();
}

}  // namespace space::tenants
