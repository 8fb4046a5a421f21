#include "control/server_secret.h"

namespace space::control {

Result<storage::Secret> server_secret(Database& database, storage::KeyRing& keys, std::string_view name,
                                      const std::function<Result<std::string>()>& make) {
  const auto stored = [&] {
    return database.record<Sealed>(name, "SELECT record FROM server_secrets WHERE name = $1", {name});
  };
  if (const Result<Sealed> found = stored(); !found && found.error().code == Code::not_found) {
    const Sealed sealed = TRY(Sealed::make(keys, storage::kStructureDomain, name, TRY(make())));
    TRY(database.transaction(Survives::host_crash, [&] {
      return database.execute("INSERT INTO server_secrets VALUES ($1, $2) ON CONFLICT DO NOTHING",
                              {name, encode_json(sealed)});
    }));
  }
  return TRY(stored()).open(keys, storage::kStructureDomain, name);
}

Result<gateway::Authority> server_authority(Database& database, storage::KeyRing& keys, std::string_view name,
                                            const std::optional<gateway::HostName>& only_below) {
  const auto generate = [&]() -> Result<std::string> {
    return encode_json(TRY(gateway::Authority::generate(only_below)));
  };
  const storage::Secret kept = TRY(server_secret(database, keys, name, generate));
  return gateway::Authority::load(TRY(decode_json<gateway::Certificate>(kept.reveal())));
}

}  // namespace space::control
