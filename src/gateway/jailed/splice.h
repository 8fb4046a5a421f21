#pragma once

#include "gateway/jailed/context.h"

namespace space::gateway {

// Moves bytes both ways inside the kernel, passing on half-closes, until both ways have ended or one fails.
// Adds what it moved to `record`. `check_reply` sees the server's first bytes before the guest can. SIGPIPE
// must be ignored.
Status splice_both_ways(Context& context, const Socket& guest, const Socket& upstream, EgressRecord& record,
                        const std::function<Status(std::string_view)>& check_reply);

}  // namespace space::gateway
