// The connection to one Firecracker's API. What comes back is hostile.
#pragma once

#include <mutex>

#include "runtime/firecracker/requests.h"

namespace space::runtime::firecracker {

// Safe from any thread.
class Api {
 public:
  // The descriptors are those of an Attachment, which outlives this.
  Api(int scratch_folder, int exit) : scratch_folder_(scratch_folder), exit_(exit) {}

  // Gives the reply's body, which may be null. A refusal is a failure.
  Result<json::value> send(const Request& request, Duration patience);

 private:
  Result<Socket> take_connection(Deadline deadline);

  int scratch_folder_;
  int exit_;
  std::mutex mutex_;
  // Kept only after a whole reply, so that a late one is never taken for the next.
  std::optional<Socket> idle_;
};

}  // namespace space::runtime::firecracker
