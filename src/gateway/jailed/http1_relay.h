#pragma once

#include "gateway/jailed/flow.h"

namespace space::gateway {

// Reads each request, judges it and writes it out afresh, so that the server can see no request that the
// gateway did not. `upstream` is null if the flow is not healthy.
Status relay_http1(Flow& flow, Stream& guest, std::unique_ptr<Stream> upstream);

}  // namespace space::gateway
