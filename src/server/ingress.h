// How clients reach the server and its sandboxes' ports: URLs, the domain and the certificate.
#pragma once

#include "http/server.h"
#include "sandboxes/guest/ingress.h"
#include "server/settings.h"

namespace space::server {

// Takes the settings with the ports that the server got, and fills in public_data_url. Reads the
// certificate's files, so call it before root is dropped.
Result<sandboxes::IngressOptions> settle_ingress(Settings& settings);

// Nothing without the operator's certificate.
std::optional<http::ServerTls> control_tls(const sandboxes::IngressOptions& options,
                                           const Settings& settings);
http::ServerTls data_tls(const sandboxes::Ingress& ingress, const Settings& settings);

}  // namespace space::server
