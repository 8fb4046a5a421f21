#include <boost/url/encode.hpp>
#include <boost/url/parse.hpp>
#include <boost/url/pct_string_view.hpp>
#include <boost/url/rfc/unreserved_chars.hpp>

#include "http/client.h"

namespace space::http {
namespace {

namespace urls = boost::urls;

std::string decode_query_part(std::string_view part) {
  std::string text(part);
  std::ranges::replace(text, '+', ' ');
  return percent_decode(text).value_or(text);
}

}  // namespace

std::string percent_encode(std::string_view text) {
  return urls::encode(text, urls::unreserved_chars);
}

std::optional<std::string> percent_decode(std::string_view text) {
  const auto escaped = urls::make_pct_string_view(text);
  if (!escaped) return std::nullopt;
  return escaped->decode();
}

// Not by the URL grammar: browsers leave [, ] and | unescaped, and such targets must pass a proxy.
Status read_target(RequestHead& request) {
  std::string_view target = request.target;
  if (target.starts_with("http://") || target.starts_with("https://")) {
    target.remove_prefix(std::min(target.find_first_of("/?", target.find("//") + 2), target.size()));
  } else if (!target.starts_with('/') && request.method != "CONNECT" && target != "*") {
    return fail(Code::invalid, "the request's target is not a path");
  }
  const size_t mark = target.find('?');
  request.path = target.substr(0, mark);
  if (request.path.empty()) request.path = "/";
  if (mark == std::string_view::npos) return {};
  for (const std::string_view pair : split(target.substr(mark + 1), '&')) {
    if (pair.empty()) continue;
    const size_t equals = pair.find('=');
    request.query.emplace(decode_query_part(pair.substr(0, equals)),
                          equals == std::string_view::npos ? "" : decode_query_part(pair.substr(equals + 1)));
  }
  return {};
}

Result<Url> Url::parse(std::string_view text) {
  const auto refusal = [&] {
    return fail(Code::invalid, "'", text, "' is not an http or https URL, such as http://127.0.0.1:8080");
  };
  const auto url = urls::parse_uri(text);
  if (!url || url->encoded_host().empty() || url->has_userinfo()) return refusal();
  const bool secure = url->scheme_id() == urls::scheme::https;
  // Boost 1.81's own port_number() wraps around.
  const std::string_view usual_port = secure ? "443" : "80";
  const auto port = parse_integer<uint16_t>(url->has_port() ? std::string_view(url->port()) : usual_port);
  if (!port || (!secure && url->scheme_id() != urls::scheme::http)) return refusal();
  return Url{.secure = secure,
             .endpoint = {.host = url->host_address(), .port = *port},
             .authority = std::string(url->encoded_host_and_port()),
             .target = std::string(url->encoded_target())};
}

std::string Url::origin() const {
  return concat(secure ? "https://" : "http://", authority);
}

}  // namespace space::http
