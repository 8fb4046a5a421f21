#pragma once

#include "gateway/jailed/flow.h"

namespace space::gateway {

// Judges each stream of the guest's and mirrors it, trailers and flow control included, on `upstream`, which
// is null if the flow is not healthy.
Status relay_http2(Flow& flow, Stream& guest, Stream* upstream);

}  // namespace space::gateway
