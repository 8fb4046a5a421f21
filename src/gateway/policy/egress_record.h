// The entries of a sandbox's egress log, and what is worked out from them.
#pragma once

#include <string>
#include <vector>

#include "gateway/policy/policy.h"
#include "gateway/policy/rules.h"

namespace space::gateway {

inline constexpr std::string_view kRecordIdPrefix = "flow_";

// tls is passed on unopened; https was intercepted.
enum class Traffic : uint8_t { tcp, udp, tls, http, https };
BOOST_DESCRIBE_ENUM(Traffic, tcp, udp, tls, http, https)

// failed: it was allowed, and could not be done.
enum class Outcome : uint8_t { allowed, refused, failed };
BOOST_DESCRIBE_ENUM(Outcome, allowed, refused, failed)

// One connection that was passed on, or one request that was read. It is reported when it begins, so that
// holding it open hides nothing, and again under the same id when it ends.
struct EgressRecord {
  std::string id;
  Timestamp time;
  Traffic protocol = Traffic::tcp;
  std::string host;
  uint16_t port = 0;
  std::optional<std::string> address;
  std::optional<std::string> method;
  std::optional<std::string> path;  // Never the query.
  std::optional<int> status;
  Outcome verdict = Outcome::allowed;
  std::string rule;
  std::optional<std::string> reason;
  uint64_t bytes_sent = 0;
  uint64_t bytes_received = 0;
  Names secrets;
  bool open = false;  // Its end has not been seen, so its byte counts are those so far.

  // Whether it was a request, with a method that is not safe, that may have reached its server.
  bool changes_state() const;
};
BOOST_DESCRIBE_STRUCT(EgressRecord, (),
                      (id, time, protocol, host, port, address, method, path, status, verdict, rule, reason,
                       bytes_sent, bytes_received, secrets, open))

// Sums over one machine's records. An intercepted request counts as a connection.
struct Tally {
  uint64_t open_connections = 0;
  uint64_t connections = 0;
  uint64_t refused_connections = 0;
  uint64_t open_datagram_flows = 0;
  uint64_t bytes = 0;

  void add(const EgressRecord& record);
};

// Cuts every text to a length that is fit to store.
EgressRecord bounded(EgressRecord record);

// The narrowest policy under which all that the log shows as allowed would be allowed again.
Policy suggest_policy(const std::vector<EgressRecord>& log);

// An error that a rule or a setting caused carries that one's name, for the guest's reply and for the log.
Failure refusal(const Verdict& verdict, Code code = Code::forbidden);
bool is_refusal(const Error& error);

// Marks the record refused or failed, and says why.
void note_failure(EgressRecord& record, const Error& error);

}  // namespace space::gateway
