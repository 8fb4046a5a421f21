// A cluster's tables, beside those that one machine has.
#pragma once

#include "control/database.h"

namespace space::cluster {

using control::Database;
using control::Row;
using control::Survives;

// A connection with this setting can write only while that lease has not been declared lost.
inline constexpr const char* kEpochSetting = "spaceport.epoch";

// Adds to PostgreSQL what only a cluster has: leases, owners, and the triggers that fence every write.
Status migrate(Database& database);

inline int64_t number_in(const Row& row, size_t column) {
  return parse_integer<int64_t>(row.at(column)).value_or(0);
}

}  // namespace space::cluster
