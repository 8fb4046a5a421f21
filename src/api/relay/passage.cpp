#include "api/relay/passage.h"

#include "base/ids.h"
#include "cluster/watched_link.h"

namespace space::api::relay {
namespace {

constexpr Duration kAsLongAsItTakes = 365 * 24h;
constexpr size_t kHeldBodyBytes = 64 * kKiB;
constexpr size_t kWholeReplyBytes = 64 * kKiB;

std::optional<size_t> announced_length(const http::Headers& headers) {
  return parse_integer<size_t>(headers.get("Content-Length").value_or(""));
}

template <typename T>
Result<T> or_in_doubt(Result<T> result, const cluster::Peer& node) {
  if (result) return result;
  return fail(Code::unavailable, node.id,
              " did not answer, and may or may not have acted: ", result.error().message);
}

}  // namespace

Passage::Passage(http::Exchange& exchange, cluster::Plane plane, cluster::Links& links,
                 const cluster::Directory& directory)
    : exchange_(exchange),
      plane_(plane),
      links_(links),
      directory_(directory),
      mark_(to_hex(random_bytes(8))) {}

Status Passage::hold_body(size_t limit) {
  body_ = TRY(exchange_.read_body(limit));
  return {};
}

Status Passage::hold_small_body() {
  const http::Headers& headers = exchange_.request().headers;
  const bool is_streamed = headers.get("Upgrade") || headers.get("Transfer-Encoding") ||
                           announced_length(headers).value_or(0) > kHeldBodyBytes;
  return is_streamed ? Status() : hold_body(kHeldBodyBytes);
}

http::Headers Passage::headers_for(const cluster::Route& route) const {
  http::Headers headers = exchange_.request().headers;
  headers.set(cluster::kRouteHeader, route.text());
  // The node's own connection says nothing of the client's, which the links that it gives must follow.
  if (plane_ == cluster::Plane::control && exchange_.came_over_tls())
    headers.set("X-Forwarded-Proto", "https");
  return headers;
}

http::Outgoing Passage::call_for(const std::string& sandbox_id) const {
  http::Outgoing call{.method = exchange_.request().method,
                      .target = exchange_.request().target,
                      .headers = http::end_to_end_headers(headers_for({plane_, mark_, sandbox_id})),
                      .body = body_.value_or(""),
                      .patience = kAsLongAsItTakes};
  call.headers.remove("Expect");
  return call;
}

Result<Passage::Outcome> Passage::stream(Stream& link, const std::string& sandbox_id) {
  if (!sandbox_id.empty()) {
    const http::Outgoing question{
        .method = "POST",
        .target = "/is-served-here",
        .headers = {{std::string(cluster::kRouteHeader),
                     cluster::Route{cluster::Plane::peer, mark_, sandbox_id}.text()}},
        .patience = kAsLongAsItTakes};
    if (TRY(http::Client(link).call(question)).status == cluster::kMisdirected) return Outcome::moved;
  }
  TRY(http::proxy(exchange_, link, exchange_.request().target, headers_for({plane_, "", sandbox_id})));
  return Outcome::answered;
}

Status Passage::pass_reply(http::Client& client, http::Response head) {
  const std::optional<size_t> length = announced_length(head.headers);
  head.headers = http::end_to_end_headers(head.headers);
  head.headers.remove(cluster::kRouteHeader);
  if (length && *length <= kWholeReplyBytes && exchange_.request().method != "HEAD") {
    head.headers.remove("Content-Length");
    head.body = TRY(client.read_body(kWholeReplyBytes, kAsLongAsItTakes));
    return exchange_.reply(head);
  }
  TRY(exchange_.begin_reply(head.status, head.headers));
  std::vector<char> buffer(kWholeReplyBytes);
  while (const size_t size = TRY(client.read_some(buffer, kNever)))
    TRY(exchange_.write({buffer.data(), size}));
  return exchange_.end_reply();
}

Result<Passage::Outcome> Passage::offer(const cluster::Peer& node, const std::string& sandbox_id,
                                        IfFull if_full) {
  Result<std::unique_ptr<Stream>> link = links_.take(node);
  if (!link) {
    obstacle_ = link.error().message;
    return Outcome::unreachable;
  }
  cluster::WatchedLink watched(**link, [&]() -> Status {
    TRY(directory_.check_held(node));
    // The proxy watches the client itself, and knows when one that has closed its side may still read.
    if (body_ && exchange_.client_gone()) return fail(Code::unavailable, "the client has gone");
    return {};
  });
  if (!body_) return or_in_doubt(stream(watched, sandbox_id), node);

  http::Client client(watched);
  Result<http::Response> opened = or_in_doubt(client.open(call_for(sandbox_id)), node);
  // A read does no harm twice.
  if (!opened && exchange_.request().method == "GET") {
    obstacle_ = opened.error().message;
    return Outcome::unreachable;
  }
  http::Response head = TRY(std::move(opened));
  const bool stays_open = !head.headers.has_token("Connection", "close");
  if (head.headers.get(cluster::kRouteHeader) == mark_) {
    if (head.status == cluster::kMisdirected) return Outcome::moved;
    if (if_full == IfFull::hold_back) return Outcome::full;
  }
  TRY(or_in_doubt(pass_reply(client, std::move(head)), node));
  if (stays_open) links_.give_back(node, std::move(*link));
  return Outcome::answered;
}

Result<http::Response> Passage::ask(const cluster::Peer& node) {
  std::unique_ptr<Stream> link = TRY(links_.take(node));
  http::Outgoing call = call_for("");
  call.patience = limits::kBodyStallTime;
  http::Response reply = TRY(http::Client(*link).call(call));
  if (!reply.headers.has_token("Connection", "close")) links_.give_back(node, std::move(link));
  reply.headers = http::end_to_end_headers(reply.headers);
  reply.headers.remove("Content-Length");
  return reply;
}

}  // namespace space::api::relay
