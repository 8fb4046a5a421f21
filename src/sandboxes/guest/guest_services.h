// The services that Spaceport itself puts in a guest. The host guards their ports, in every sandbox: any may
// hold one by way of a snapshot, and an old one cannot be taught to ask for a token.
#pragma once

#include "sandboxes/guest/ingress.h"

namespace space::sandboxes {

inline constexpr uint16_t kInterpreterPort = 49999;

// The least token that a request to such a service needs, however public the sandbox's ports are. Nothing for
// any other port.
std::optional<Ingress::Right> right_to_guest_service(uint16_t port, std::string_view path);

}  // namespace space::sandboxes
