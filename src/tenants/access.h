#pragma once

#include <cstdint>

namespace space::tenants {

// What a route does, and so who may call it.
enum class Access : uint8_t {
  keyless,  // It is public, or takes a token of its own.
  list,     // This and `remove` go on without the tenant's encryption key.
  read,
  remove,
  write,
  issue,    // Writes, and gives out a token that lasts as long as the API key. Not for the console.
  operate,  // An operator's care of nodes and pools.
  govern,   // An operator's power over tenants, keys and stored data. Not for the console.
};

}  // namespace space::tenants
