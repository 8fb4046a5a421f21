#include "gateway/policy/refusal.h"

namespace space::gateway {
namespace {

constexpr const char* kRuleDetail = "rule";

}  // namespace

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
