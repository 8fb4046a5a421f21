// How clients reach the server and its sandboxes' ports: URLs, the domain and the certificate.
#pragma once

#include "cli/settings.h"
#include "control/ingress.h"
#include "http/server.h"

namespace space::cli {

// Takes the settings with the ports that the server got, and fills in public_data_url. Reads the
// certificate's files, so call it before root is dropped.
Result<control::IngressOptions> settle_ingress(Settings& settings);

// Nothing without the operator's certificate.
std::optional<http::ServerTls> control_tls(const control::IngressOptions& options, const Settings& settings);
http::ServerTls data_tls(const control::Ingress& ingress, const Settings& settings);

}  // namespace space::cli
