// Decides where a confined program may connect. Go's HTTP client passes by its proxy for loopback, and
// Landlock knows no addresses, nor any ports before Linux 6.7. So each connect(2) waits for an answer here.
#pragma once

#include <vector>

#include "base/socket.h"

namespace space::templates {

class ConnectGuard {
 public:
  // For the calling thread and all that it starts. Needs no_new_privs.
  static Result<ConnectGuard> install();

  // Readable while a call waits.
  int descriptor() const { return calls_.get(); }
  // Lets that call go on if it is not TCP's or leads to one of `peers`, and fails it with EACCES otherwise.
  Status answer(const std::vector<Endpoint>& peers) const;

 private:
  Fd calls_;
};

}  // namespace space::templates
