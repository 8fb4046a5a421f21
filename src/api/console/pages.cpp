#include "api/console/pages.h"

#include "api/native/call.h"
#include "api/native/errors.h"
#include "http/client.h"

namespace space::embedded {
std::string_view console_page();
std::string_view console_script();
std::string_view console_style();
std::string_view console_icon();
}  // namespace space::embedded

namespace space::api::console {
namespace {

using native::Access;
using native::Call;
using native::On;

struct SignInBody {
  std::string code;
};
BOOST_DESCRIBE_STRUCT(SignInBody, (), (code))

// The terminal's WebSocket. Without a public address the data plane is on whichever host the browser named,
// and a policy has no way to write an IPv6 address.
std::string socket_sources(const Site& site) {
  const Result<http::Url> url = http::Url::parse(site.public_data_url);
  Endpoint place = url ? url->endpoint : Endpoint{.host = "*", .port = site.ingress.port()};
  if (place.host.contains(':')) place.host = "*";
  return concat("ws://", place.host, ':', place.port, " wss://", place.host, ':', place.port);
}

// Inline styles are for xterm.js, which makes its own.
std::string content_policy(const Site& site) {
  return concat(
      "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self'; "
      "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
      "require-trusted-types-for 'script'; trusted-types default; connect-src 'self' ",
      socket_sources(site));
}

native::Endpoint send_file(std::string_view bytes, std::string type) {
  return [bytes, type = std::move(type)](Call& call) {
    return call.exchange.reply({.headers = {{"Content-Type", type}}, .body = std::string(bytes)});
  };
}

Status redirect(Call& call) {
  return call.exchange.reply({.status = 302, .headers = {{"Location", "/console/"}}});
}

Result<json::object> describe_sign_in(const Call& call, std::string_view token) {
  const tenants::Principal principal = TRY(call.control.keys.authenticate(token));
  tenants::Role role = principal.is_read_only ? tenants::Role::read_only : tenants::Role::member;
  if (principal.is_operator) role = tenants::Role::operator_role;
  return json::object{{"tenant", principal.tenant},
                      {"role", tenants::role_name(role)},
                      {"data_plane_port", call.site.ingress.port()}};
}

Status sign_in(Call& call) {
  const SignInBody body = TRY(call.body<SignInBody>({"code"}, kKiB));
  const tenants::ConsoleSignIns::Grant token = TRY(call.control.console.redeem(body.code));
  json::object reply = TRY(describe_sign_in(call, token.secret));
  reply["token"] = token.secret;
  return call.reply(200, reply);
}

Status show_sign_in(Call& call) {
  return call.reply(200, TRY(describe_sign_in(call, native::bearer_token(call.exchange.request()))));
}

Status sign_out(Call& call) {
  TRY(call.control.console.sign_out(native::bearer_token(call.exchange.request())));
  return call.reply_ok();
}

native::Routes make_routes() {
  native::Routes routes;
  routes.add("GET", "/", {Access::keyless, On::any_node, redirect});
  routes.add("GET", "/console", {Access::keyless, On::any_node, redirect});
  routes.add(
      "GET", "/console/",
      {Access::keyless, On::any_node, send_file(embedded::console_page(), "text/html; charset=utf-8")});
  routes.add("GET", "/console/main.js",
             {Access::keyless, On::any_node,
              send_file(embedded::console_script(), "text/javascript; charset=utf-8")});
  routes.add(
      "GET", "/console/main.css",
      {Access::keyless, On::any_node, send_file(embedded::console_style(), "text/css; charset=utf-8")});
  routes.add("GET", "/console/icon.svg",
             {Access::keyless, On::any_node, send_file(embedded::console_icon(), "image/svg+xml")});
  routes.add("POST", "/console/sign-in", {Access::keyless, On::any_node, sign_in});
  routes.add("GET", "/console/sign-in", {Access::keyless, On::any_node, show_sign_in});
  routes.add("DELETE", "/console/sign-in", {Access::keyless, On::any_node, sign_out});
  return routes;
}

}  // namespace

bool is_for_console(const http::RequestHead& request) {
  if (request.path == "/") return request.method == "GET" && request.headers.has_token("Accept", "text/html");
  return request.path == "/console" || request.path.starts_with("/console/");
}

Status serve(Site& site, http::Exchange& exchange) {
  static const native::Routes routes = make_routes();
  http::Headers& headers = exchange.common_headers();
  headers.set("Content-Security-Policy", content_policy(site));
  headers.set("Cross-Origin-Opener-Policy", "same-origin");
  headers.set("Cross-Origin-Resource-Policy", "same-origin");
  headers.set("X-Content-Type-Options", "nosniff");
  headers.set("Referrer-Policy", "no-referrer");
  headers.set("Cache-Control", "no-store");
  const http::RequestHead& request = exchange.request();
  native::Routes::Match match = routes.find(request.method, request.path);
  if (match.route == nullptr)
    return fail(Code::not_found, "there is no route ", request.method, ' ', request.path);
  return Call(exchange, site, std::move(match), {}).run();
}

}  // namespace space::api::console
