#include "gateway/policy/egress_record.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "gateway/limits.h"
#include "gateway/policy/binding.h"
#include "gateway/policy/request_path.h"

namespace space::gateway {
namespace {

constexpr size_t kFieldBytes = 512;

// What was sent to one port of one host.
struct Use {
  bool opaque = false;
  std::set<std::string> methods;
  std::optional<std::string> path_prefix;
  bool websocket = false;

  void add(const EgressRecord& record) {
    if (!record.method || !record.path || !check_methods({*record.method})) {
      opaque = true;
      return;
    }
    methods.insert(*record.method);
    websocket |= record.status == 101;
    // A path of the greatest length may have been cut short.
    const bool usable = check_path_prefix(*record.path) && record.path->size() < kFieldBytes;
    const std::string path = usable ? *record.path : "/";
    if (!path_prefix) path_prefix = path;
    while (!RequestPath(path).is_surely_below(*path_prefix)) {
      path_prefix->resize(std::max<size_t>(path_prefix->rfind('/'), 1));
    }
  }
};

constexpr const char* kRuleDetail = "rule";

}  // namespace

bool EgressRecord::changes_state() const {
  static const Names safe{"GET", "HEAD", "OPTIONS", "TRACE"};
  return verdict != Outcome::refused && address && method && std::ranges::count(safe, *method) == 0;
}

void Tally::add(const EgressRecord& record) {
  // A report on the way is neither a start nor an end.
  if (record.open && (record.status || record.bytes_sent + record.bytes_received > 0)) return;
  const bool tcp = record.protocol != Traffic::udp;
  uint64_t& open = tcp ? open_connections : open_datagram_flows;
  // Only what had an address was reported when it began.
  if (record.open) ++open;
  if (!record.open && record.address && open > 0) --open;
  if (tcp && (record.open || !record.address)) ++connections;
  if (tcp && record.verdict == Outcome::refused) ++refused_connections;
  bytes += record.bytes_sent + record.bytes_received;
}

EgressRecord bounded(EgressRecord record) {
  const auto cut = [](std::string& text) { text = printable(text.substr(0, kFieldBytes)); };
  cut(record.host);
  cut(record.rule);
  for (auto* text : {&record.address, &record.method, &record.path, &record.reason}) {
    if (*text) cut(**text);
  }
  record.secrets.resize(std::min(record.secrets.size(), limits::kSandboxSecrets));
  std::ranges::for_each(record.secrets, cut);
  return record;
}

Policy suggest_policy(const std::vector<EgressRecord>& log) {
  std::map<std::tuple<std::string, uint16_t, bool>, Use> uses;
  for (const EgressRecord& record : log) {
    if (record.verdict != Outcome::allowed) continue;
    uses[{record.host, record.port, record.protocol == Traffic::udp}].add(record);
  }
  Policy policy{.egress = {.default_action = Action::deny}};
  for (const auto& [place, use] : uses) {
    const auto& [host, port, udp] = place;
    Destination destination{.ports = std::vector{port}};
    if (IpAddress::parse(host)) {
      destination.ip = host;
    } else if (HostPattern::parse(host)) {
      destination.domain = host;
    } else {
      continue;
    }
    if (udp) destination.protocol = Transport::udp;
    if (!use.opaque) {
      destination.methods = Names(use.methods.begin(), use.methods.end());
      if (use.path_prefix != "/") destination.path_prefixes = {use.path_prefix.value_or("/")};
      if (use.websocket) destination.websocket = true;
    }
    policy.egress.allow.push_back(std::move(destination));
  }
  return policy;
}

Failure refusal(const Verdict& verdict, Code code) {
  return Failure(Error{.code = code, .message = verdict.reason, .details = {{kRuleDetail, verdict.rule}}});
}

bool is_refusal(const Error& error) {
  return error.details.contains(kRuleDetail);
}

void note_failure(EgressRecord& record, const Error& error) {
  const auto rule = error.details.find(kRuleDetail);
  record.verdict = rule == error.details.end() ? Outcome::failed : Outcome::refused;
  if (rule != error.details.end()) record.rule = rule->second;
  record.reason = error.message;
}

}  // namespace space::gateway
