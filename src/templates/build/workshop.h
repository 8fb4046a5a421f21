#pragma once

#include "templates/catalog/catalog.h"

namespace space::templates {

// What builds run on. All of it outlives them.
struct Workshop {
  db::Database& database;
  const storage::Pool& pool;
  tenants::Admission& admission;
  gateway::Network& network;
  machines::Capacity& capacity;
  machines::Machines& machines;
  snapshots::Snapshots& snapshots;
  TemplateCatalog& catalog;
};

}  // namespace space::templates
