#pragma once

#include "control/backup.h"
#include "control/console_sign_ins.h"
#include "control/control.h"
#include "control/encryption.h"
#include "control/gate.h"
#include "control/nodes.h"

namespace space::control {

// What lets one installation serve many tenants, and what its operator has to run it with.
class Tenancy {
 public:
  Tenancy(Control& control, Database& database, keys::StoredKeyRing& keys, storage::ObjectStore& objects,
          launcher::Launcher& launcher);

  // Call before the node starts, and `encryption.start` after.
  Status load();
  // In a cluster: takes what other nodes have stored.
  Status reload();
  // Returns once all that the key obtained has ended, on every node.
  Result<ApiKey> revoke_key(const std::string& id);
  // Unless `with_data`, it must have no sandbox or snapshot left.
  Status remove_tenant(const std::string& name, bool with_data);
  // Deletes its sandboxes and builds on this node.
  Status end_work(const std::string& tenant);

  Audit audit;
  Tenants tenants;
  Meter meter;
  Gate gate;
  Encryption encryption;
  LoneNode lone_node;
  Nodes* nodes = &lone_node;  // A cluster puts its own here.
  Backups backups;
  ConsoleSignIns console;

 private:
  Status apply_everywhere();

  Control& control_;
  Database& database_;
  Periodic housekeeping_;
};

}  // namespace space::control
