// Everything that the APIs are a translation of. The server owns it all.
#pragma once

#include "backup/backup.h"
#include "base/log.h"
#include "cluster/nodes.h"
#include "custody/tenancy.h"
#include "sandboxes/guest/past.h"
#include "sandboxes/guest/sessions.h"
#include "sandboxes/guest/token_holders.h"
#include "sandboxes/requests/named_snapshots.h"
#include "sandboxes/requests/terms.h"
#include "sandboxes/start/warm_pool_store.h"
#include "templates/build/publishing.h"
#include "tenants/console_sign_ins.h"
#include "tenants/gate.h"
#include "tenants/idempotency.h"

namespace space::api {

struct Control {
  // Who asks, and whether they may.
  tenants::Tenants& tenants;
  tenants::ApiKeys& keys;
  tenants::KeyWatch& key_watch;
  tenants::ConsoleSignIns& console;
  tenants::Gate& gate;
  tenants::Audit& audit;
  tenants::UsageMeter& meter;
  tenants::Admission& admission;
  tenants::Idempotency& idempotency;

  // What tenants have.
  gateway::EgressHost& egress;
  snapshots::Index& snapshots;
  templates::TemplateCatalog& catalog;
  templates::Templates& templates;
  templates::TemplateBuilds& builds;
  templates::Publisher& publisher;
  sandboxes::Sandboxes& sandboxes;
  sandboxes::Operations& operations;
  sandboxes::Networks& networks;
  sandboxes::Terms& terms;
  sandboxes::NamedSnapshots& named_snapshots;
  sandboxes::Sessions& sessions;
  sandboxes::TokenHolders& token_holders;
  sandboxes::Past& past;

  // What the operator runs.
  const storage::Pool& pool;
  const cluster::LocalNode& local;
  cluster::Nodes& nodes;
  sandboxes::WarmPoolStore& warm_pools;
  sandboxes::Metrics& metrics;
  storage::SnapshotStore& store;
  snapshots::Collector& collector;
  custody::Encryption& encryption;
  custody::Tenancy& tenancy;
  backup::Backups& backups;
};

}  // namespace space::api
