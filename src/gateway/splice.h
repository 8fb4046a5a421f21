#pragma once

#include "gateway/context.h"

namespace space::gateway {

// Moves bytes both ways inside the kernel, passing on half-closes, until both ways have ended or one fails.
// Adds what it moved to `record`. SIGPIPE must be ignored.
Status splice_both_ways(Context& context, const Socket& guest, const Socket& upstream, EgressRecord& record);

}  // namespace space::gateway
