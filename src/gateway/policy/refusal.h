// An error that a rule or a setting caused carries that one's name, for the guest's reply and for the log.
#pragma once

#include "gateway/policy/egress_record.h"
#include "gateway/policy/rules.h"

namespace space::gateway {

Failure refusal(const Verdict& verdict, Code code = Code::forbidden);
bool is_refusal(const Error& error);

// Marks the record refused or failed, and says why.
void note_failure(EgressRecord& record, const Error& error);

}  // namespace space::gateway
