// The parts of a node that its sandboxes and builds share.
#pragma once

#include "base/tasks.h"
#include "node/capacity.h"
#include "node/machine.h"
#include "node/snapshots.h"
#include "node/template_catalog.h"

namespace space::node {

class Admission;
class DiskGuard;
class Metrics;
class WarmPools;

// They outlive every sandbox.
struct Services {
  Ledger& ledger;
  const storage::Pool& pool;
  Capacity& capacity;
  DiskGuard& disk_guard;
  Machines& machines;
  Snapshots& snapshots;
  TemplateCatalog& templates;
  Tasks& tasks;
  WarmPools& warm_pools;
  Metrics& metrics;
  Admission& admission;
  SharedLedger* shared;  // Null on one machine.
};

}  // namespace space::node
