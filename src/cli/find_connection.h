// Which server a client command talks to, and with which key.
#pragma once

#include "cli/command.h"
#include "server/connection.h"

namespace space::cli {

// `own`, and the options that say where the server is.
std::vector<Option> client_options(std::vector<Option> own = {});

// Flags, then SPACE_* variables, then a connection file. The file's key goes only to the file's own server.
Result<server::Connection> find_connection(const Arguments& arguments);

// What the server with this data folder wrote there.
Result<server::Connection> read_connection(const std::string& folder);

}  // namespace space::cli
