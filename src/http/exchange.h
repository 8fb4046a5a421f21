// Private to this folder.
#pragma once

#include "http/server.h"

namespace space::http {

// Sends the handler's reply to `error`, and gives the client time to read it.
void refuse_connection(Stream& stream, Handler& handler, const Error& error);

}  // namespace space::http
