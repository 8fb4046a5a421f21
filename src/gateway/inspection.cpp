#include "gateway/inspection.h"

#include <algorithm>

namespace space::gateway {
namespace {

constexpr std::array kMethodOverrides{"X-HTTP-Method-Override", "X-HTTP-Method", "X-Method-Override"};
// With one of these, a request to a secret's host could act as somebody else.
constexpr std::array kCredentialHeaders{"Authorization", "Cookie", "X-Api-Key", "Api-Key"};

int status_of(const Error& error) {
  if (!error.details.contains(kRuleDetail)) return 502;
  if (error.code == Code::invalid) return 400;
  if (error.code == Code::conflict) return 421;
  return error.code == Code::rate_limited ? 429 : 403;
}

}  // namespace

Inspection::Inspection(Flow& flow, std::string_view method, std::string_view target)
    : flow_(flow),
      facts_{flow.target(), flow.is_secure(), std::string(method), RequestPath(target)},
      record_(new_record(flow.is_secure() ? Traffic::https : Traffic::http, flow.target(), {})) {
  flow.note_request();
  record_.method = method;
  record_.path = facts_.path.text();
}

Inspection::~Inspection() {
  record_.bytes_sent = uploaded_;
  flow_.context().record(record_);
}

Status Inspection::check_authorities(const Rules& rules, const Names& authorities) const {
  for (const std::string& authority : authorities) {
    const Result<Host> host = parse_authority(authority);
    if (!host) return refusal({.rule = "http", .reason = host.error().message}, Code::invalid);
    if (!flow_.serves(rules, *host)) {
      const std::string reason =
          concat("the request is for ", to_string(*host), ", on a connection to ", facts_.target.text());
      return refusal({.rule = "http", .reason = reason}, Code::conflict);
    }
  }
  return {};
}

Status Inspection::admit(const Names& authorities, bool websocket, http::Headers& headers) {
  facts_.websocket = websocket;
  const auto rules = flow_.context().rules();
  const RequestVerdict verdict = rules->judge(facts_);
  record_.rule = verdict.rule;
  if (verdict.allowed || !rules->judge(facts_.target).allowed) TRY(flow_.health());
  if (!verdict.allowed) return refusal(verdict);
  const std::string& path = facts_.path.text();
  if (to_lower(facts_.method) == "connect" || (!path.starts_with('/') && path != "*")) {
    return refusal({.rule = "http", .reason = "the gateway is no proxy: connect to the host itself"});
  }
  TRY(check_authorities(*rules, authorities));
  for (const auto& [name, value] : headers) {
    const auto named = [&](const char* known) { return to_lower(known) == to_lower(name); };
    if (std::ranges::none_of(kMethodOverrides, named)) continue;
    RequestFacts overridden = facts_;
    overridden.method = value;
    if (const Verdict also = rules->judge(overridden); !also.allowed) return refusal(also);
  }
  upload_rule_ = verdict.rule;
  upload_limit_ = verdict.max_upload_bytes;
  TRY(check_upload(parse_integer<uint64_t>(headers.get("Content-Length").value_or("")).value_or(0)));
  TRY(inject(verdict.injections, headers));

  const auto still_allowed = [this, used = verdict.injections](const Rules& changed) {
    return changed.judge(facts_).allowed &&
           std::ranges::all_of(used, [&](const Injection& each) { return changed.has(each); });
  };
  watch_.emplace(flow_.context(), still_allowed, [this] { flow_.cut(); });
  flow_.context().record_start(record_, flow_.address().value());
  return {};
}

Status Inspection::inject(const std::vector<Injection>& injections, http::Headers& headers) {
  if (std::ranges::count(injections, ValueSource::secret, &Injection::source) != 0) {
    for (const char* name : kCredentialHeaders) headers.remove(name);
  }
  for (const Injection& injection : injections) {
    std::string value = injection.key;
    if (injection.source != ValueSource::literal) {
      record_.secrets.push_back(injection.key);
      Result<std::string> secret = flow_.context().secret(injection);
      if (!secret) {
        return refusal({.rule = concat("secret:", injection.key), .reason = secret.error().message});
      }
      scrubber_.add(*secret);
      value = injection.binding.header_value(*secret);
      if (injection.binding.basic_user) scrubber_.add(value.substr(value.find(' ') + 1));
    }
    headers.remove(injection.binding.header);
    headers.add(injection.binding.header, value);
  }
  if (!scrubber_.empty()) {
    // Compression would hide a secret from the scrubber.
    headers.remove("Accept-Encoding");
    headers.add("Accept-Encoding", "identity");
    headers.remove("Sec-WebSocket-Extensions");
    headers.remove("Grpc-Accept-Encoding");
  }
  return {};
}

Status Inspection::check_upload(uint64_t bytes) const {
  if (!upload_limit_ || bytes <= *upload_limit_) return {};
  return refusal({.rule = upload_rule_,
                  .reason = concat("the body is larger than max_upload_bytes, which is ", *upload_limit_)});
}

Status Inspection::count_upload(size_t bytes) {
  TRY(check_upload(uploaded_ + bytes));
  uploaded_ += bytes;
  return {};
}

Result<http::Headers> Inspection::pass_reply(int status, const http::Headers& headers) {
  record_.status = status;
  for (const auto& [name, value] : headers) {
    const std::string lower = to_lower(name);
    if (!scrubber_.empty() && (lower == "content-encoding" || lower == "grpc-encoding") &&
        to_lower(value) != "identity") {
      return fail(Code::unavailable, facts_.target.text(),
                  " sent a compressed reply unasked, which cannot be searched for the secret");
    }
  }
  return scrub(headers);
}

http::Headers Inspection::scrub(const http::Headers& headers) const {
  if (scrubber_.empty()) return headers;
  http::Headers scrubbed;
  for (const auto& [name, value] : headers) scrubbed.add(scrubber_.scrub(name), scrubber_.scrub(value));
  return scrubbed;
}

std::string_view Inspection::pass_body(std::string_view bytes) {
  record_.bytes_received += bytes.size();
  return scrubber_.feed(bytes);
}

http::Response Inspection::explain(const Error& error) {
  Error told = error;
  told.message = scrubber_.scrub(error.message);
  note_failure(record_, told);
  const int status = status_of(told);
  if (!record_.status) record_.status = status;
  std::string body =
      record_.verdict == Outcome::refused
          ? concat("The sandbox's gateway refused this request: ", told.message, ".\nRule: ", record_.rule,
                   '\n')
          : concat("The sandbox's gateway could not complete this request: ", told.message, ".\n");
  const http::Headers headers{{"Content-Type", "text/plain; charset=utf-8"},
                              {"X-Space-Egress", std::string(enum_name(record_.verdict))},
                              {"Content-Length", concat(body.size())}};
  return {.status = status, .headers = headers, .body = facts_.method == "HEAD" ? "" : std::move(body)};
}

}  // namespace space::gateway
