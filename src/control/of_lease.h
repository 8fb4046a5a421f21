#pragma once

#include "control/database.h"

namespace space::control {

// To add to a WHERE. In a cluster it keeps the rows that were made under one lease, by default this node's.
inline std::string of_lease(const Database& database, std::optional<int64_t> epoch) {
  if (!database.is_shared()) return "";
  return epoch ? concat(" AND coalesce(epoch, 0) = ", *epoch) : " AND epoch = own_epoch()";
}

}  // namespace space::control
