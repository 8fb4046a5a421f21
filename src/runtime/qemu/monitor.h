// A connection to QEMU's machine protocol, QMP. What QEMU says is bounded, as it may be the guest speaking.
#pragma once

#include <string>

#include "base/json.h"
#include "base/socket.h"
#include "runtime/host.h"

namespace space::runtime::qemu {

class Monitor {
 public:
  Monitor() = default;
  static Result<Monitor> open(Socket socket, Deadline deadline);

  Version version() const { return version_; }

  // Gives what it returned. A late reply to an earlier command, or to an earlier server, is passed over.
  Result<json::value> execute(std::string_view command, json::object arguments, Deadline deadline);
  // Commands can then use the descriptor by that name.
  Status give_descriptor(std::string_view name, int descriptor, Deadline deadline);
  // For any one event.
  Status wait_for_event(Deadline deadline);
  // Whether a disk error has been reported since the last "cont" was sent, or may be among what is unread.
  bool may_have_disk_error() const;

 private:
  Result<json::object> receive(Deadline deadline);

  Socket socket_;
  Version version_;
  std::string unread_;
  bool has_disk_error_ = false;
};

}  // namespace space::runtime::qemu
