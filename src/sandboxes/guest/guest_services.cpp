#include "sandboxes/guest/guest_services.h"

#include "http/router.h"

namespace space::sandboxes {

std::optional<Ingress::Right> right_to_guest_service(uint16_t port, std::string_view path) {
  if (port != kInterpreterPort) return std::nullopt;
  // These run no code, and E2B's SDKs send only the token for ports with them.
  for (const std::string_view pattern :
       {"/health", "/contexts", "/contexts/{id}", "/contexts/{id}/restart"}) {
    if (http::PathPattern(pattern).match(path)) return Ingress::Right::ports;
  }
  return Ingress::Right::commands_and_files;
}

}  // namespace space::sandboxes
