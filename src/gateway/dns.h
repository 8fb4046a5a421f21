// The guest's resolver forwards nothing. Every name gets an address from a range that leads nowhere, which
// tells the gateway later what name a connection is for.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "gateway/address.h"

namespace space::gateway {

bool is_synthetic(const IpAddress& address);
// A hash of the name, so that it is the same on every node. Later attempts are for when two names collide.
IpAddress synthetic_address(const HostName& name, uint32_t attempt = 0);

using AddressOf = std::function<Result<IpAddress>(const HostName&)>;

// Nothing, for what is not a query. Only A records have answers, so there is no IPv6 and no ECH key.
std::optional<std::string> answer_dns(std::string_view query, const AddressOf& address_of);

}  // namespace space::gateway
