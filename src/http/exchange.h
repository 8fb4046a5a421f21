// Private to this folder.
#pragma once

#include "http/occupancy.h"

namespace space::http {

// Answers the requests on one connection until it ends. Aborting the stream makes it return.
void serve_connection(Stream& stream, Occupant& occupant, Handler& handler, bool is_tls);

// Sends the handler's reply to `error`, and gives the client time to read it.
void refuse_connection(Stream& stream, Handler& handler, const Error& error);

}  // namespace space::http
