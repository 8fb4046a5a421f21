#include "server/ingress.h"

#include "base/user_text.h"
#include "gateway/policy/address.h"
#include "http/client.h"

namespace space::server {
namespace {

// The port at which clients reach the data listener.
Result<uint16_t> settle_data_url(Settings& settings) {
  const uint16_t own_port = TRY(Endpoint::parse(settings.data_listen)).port;
  std::optional<http::Url> api;
  if (!settings.public_url.empty()) api = TRY(context(http::Url::parse(settings.public_url), "public_url"));
  if (settings.public_data_url.empty()) {
    if (!api) return own_port;
    settings.public_data_url =
        concat(api->secure ? "https://" : "http://", Endpoint{api->endpoint.host, own_port}.to_string());
  }
  const http::Url data = TRY(context(http::Url::parse(settings.public_data_url), "public_data_url"));
  if (api && to_lower(api->endpoint.to_string()) == to_lower(data.endpoint.to_string())) {
    return fail(Code::invalid, "public_data_url needs another host or port than public_url, ",
                "so that what guests serve never shares an origin with the API");
  }
  return data.endpoint.port;
}

Result<std::optional<http::TlsContext>> load_certificate(const Settings& settings) {
  if (settings.tls_cert_file.empty() != settings.tls_key_file.empty())
    return fail(Code::invalid, "tls_cert_file and tls_key_file go together");
  if (settings.tls_cert_file.empty()) return std::nullopt;
  const std::string chain = TRY(context(read_user_file(settings.tls_cert_file, kMiB), "tls_cert_file"));
  const std::string key = TRY(context(read_user_file(settings.tls_key_file, kMiB), "tls_key_file"));
  return TRY(context(http::TlsContext::server(chain, key), "tls_cert_file and tls_key_file"));
}

http::PlainHttp plain_http_of(const Settings& settings) {
  if (settings.tls_only) return http::PlainHttp::nobody;
  return settings.allow_plain_http ? http::PlainHttp::anybody : http::PlainHttp::loopback;
}

}  // namespace

Result<sandboxes::IngressOptions> settle_ingress(Settings& settings) {
  Endpoint place{.host = settings.domain};
  place.port = TRY(settle_data_url(settings));
  if (settings.domain.contains(':')) place = TRY(context(Endpoint::parse(settings.domain), "domain"));
  sandboxes::IngressOptions options{.port = place.port};
  options.domain = TRY(context(gateway::HostName::parse(place.host), "domain")).text();
  options.certificate = TRY(load_certificate(settings));
  return options;
}

std::optional<http::ServerTls> control_tls(const sandboxes::IngressOptions& options,
                                           const Settings& settings) {
  if (!options.certificate) return std::nullopt;
  return http::ServerTls{*options.certificate, plain_http_of(settings)};
}

http::ServerTls data_tls(const sandboxes::Ingress& ingress, const Settings& settings) {
  return {ingress.tls(), plain_http_of(settings)};
}

}  // namespace space::server
