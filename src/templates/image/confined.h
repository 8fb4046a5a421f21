// Runs a program that handles a user's image. Landlock keeps it from the server's keys, data and processes.
#pragma once

#include <functional>
#include <stop_token>

#include "base/files.h"
#include "base/socket.h"

namespace space::templates {

struct ConfinedProgram {
  std::vector<std::string> argv;
  fs::path program;                    // By default argv[0], from PATH.
  std::vector<std::string> variables;  // "NAME=value". It gets no others but PATH.
  std::vector<int> descriptors;        // Become its own, from 3 on.
  std::vector<fs::path> readable;      // Beside the system's folders.
  fs::path writable;
  std::vector<Endpoint> peers;    // All that it may connect to with TCP.
  bool jails_itself = false;      // So tightly that it needs no Landlock, which older kernels lack.
  std::function<Status()> watch;  // Called each second. A failure kills it.
};

// Gives its stdout. Any exit status but 0 is invalid, with its last words. A stopped one fails with conflict.
Result<std::string> run_confined(const ConfinedProgram& program, const std::stop_token& stop);

}  // namespace space::templates
