#include "cli/serve/backing.h"

#include "cli/serve/store.h"
#include "keys/local_master_key.h"

namespace space::cli {
namespace {

cluster::LeaseOptions lease_options(const Host& host) {
  const Settings& settings = host.settings;
  cluster::LeaseOptions options{.database_url = settings.database,
                                .state_folder = host.launcher->folders().state,
                                .outage = std::chrono::seconds(settings.lease_seconds)};
  options.report.status.hostname = settings.node_name.empty() ? control::host_name() : settings.node_name;
  Endpoint address = host.data_listener.endpoint();
  if (address.host == "0.0.0.0" || address.host == "::") address.host = control::host_name();
  options.report.address = settings.cluster_address.empty() ? address.to_string() : settings.cluster_address;
  return options;
}

}  // namespace

Result<Backing> Backing::open(const Host& host, std::optional<SharedServices> shared) {
  const launcher::Folders& folders = host.launcher->folders();
  const fs::path database_file = folders.state / control::kDatabaseFile;
  Backing backing;
  if (shared) {
    // A node would remove that installation's VMs and unstored snapshots as orphans.
    if (path_exists(database_file))
      return fail(Code::failed_precondition,
                  "data_dir holds a one-machine installation; give the node a folder of its own");
    backing.store = std::move(*shared);
    backing.membership = TRY(cluster::Membership::join(lease_options(host)));
    TRY(backing.membership->open_links(*backing.store.key_ring));
    return backing;
  }
  if (path_exists(folders.state / launcher::kLeaseFile))
    return fail(Code::failed_precondition,
                "data_dir is that of a cluster's node; give role node, or another folder");
  backing.own_database_ = TRY(control::Database::open(database_file));
  backing.own_ledger_ = std::make_unique<control::SqlLedger>(*backing.own_database_);
  backing.store.objects = TRY(open_store(host.settings, folders));
  backing.store.key_ring = TRY(keys::open_local_key_ring(
      folders.state / control::kMasterKeyFile, *backing.store.objects, key_ring_options(host.settings)));
  return backing;
}

}  // namespace space::cli
