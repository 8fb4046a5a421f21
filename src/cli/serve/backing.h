#pragma once

#include "cli/serve/cluster.h"
#include "cli/serve/host.h"
#include "cluster/member.h"

namespace space::cli {

// Where a server with VMs keeps things: in its data folder or, as a cluster's node, in PostgreSQL and S3.
class Backing {
 public:
  // Call once root has been given up. `shared` is a node's.
  static Result<Backing> open(const Host& host, std::optional<SharedServices> shared);

  control::Database& database() const { return membership ? *membership->database : *own_database_; }
  control::SqlLedger& ledger() const { return membership ? *membership->ledger : *own_ledger_; }
  // These two are null on one machine.
  node::SharedLedger* shared_ledger() const { return membership ? membership->ledger.get() : nullptr; }
  control::Fleet* fleet() const { return membership ? membership->others.get() : nullptr; }

  SharedServices store;
  std::unique_ptr<cluster::Membership> membership;

 private:
  std::unique_ptr<control::Database> own_database_;
  std::unique_ptr<control::SqlLedger> own_ledger_;
};

}  // namespace space::cli
