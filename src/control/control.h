#pragma once

#include "base/log.h"
#include "control/api_keys.h"
#include "control/idempotency.h"
#include "control/key_watch.h"
#include "control/keyed_mutex.h"
#include "control/sessions.h"
#include "control/template_builds.h"
#include "control/templates.h"
#include "control/token_holders.h"
#include "control/warm_pools.h"

namespace space::control {

// Everything that an API is a translation of.
struct Control {
  Control(Database& database, SqlLedger& ledger, Egress& all_egress, node::Node& local_node,
          Fleet* others = nullptr)
      : node(local_node),
        fleet(others),
        egress(all_egress),
        networks(all_egress, local_node, others),
        keys(database),
        key_watch(keys),
        token_holders(database),
        idempotency(database),
        operations(database),
        sandboxes(local_node, ledger, operations, networks, all_egress.log, others),
        sessions(database, key_watch, std::bind_front(&Sandboxes::find, &sandboxes)),
        warm_pools(database, local_node),
        templates(database, all_egress, local_node.templates(), warm_pools),
        builds(database, all_egress, local_node),
        housekeeping_(60s, [this, &ledger] {
          log::if_failed(ledger.forget_old(), "forget old sandboxes");
          log::if_failed(idempotency.forget_old(), "forget old idempotency keys");
          log::if_failed(operations.save_unsaved(), "save the ends of operations");
          log::if_failed(operations.forget_old(), "forget old operations");
          log::if_failed(sessions.forget_old(), "forget old sessions");
          log::if_failed(egress.names.forget_old(), "forget old names");
          log::if_failed(builds.forget_old(), "forget old builds");
        }) {}

  node::Node& node;
  Fleet* fleet;  // Null on one machine.
  Egress& egress;
  Networks networks;
  ApiKeys keys;
  KeyWatch key_watch;
  TokenHolders token_holders;
  Idempotency idempotency;
  Operations operations;
  Sandboxes sandboxes;
  Sessions sessions;
  WarmPools warm_pools;
  Templates templates;
  TemplateBuilds builds;
  KeyedMutex resuming;  // By sandbox: see resume() in leases.h.

 private:
  Periodic housekeeping_;
};

}  // namespace space::control
