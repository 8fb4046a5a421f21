#pragma once

#include <array>

#include "launcher/network.h"

namespace space::launcher {

// Sealed networks that are made ahead of the machines that will have them. Each waits as descriptors in a
// socket's queue: so any of the launcher's processes can take one, no two get the same, and nothing is left
// once the launcher has ended.
class SpareNetworks {
 public:
  static Result<SpareNetworks> open();

  // Moves this process into a network that no other has used, making one if none waits.
  Result<Taps> enter(uid_t owner) const;
  bool is_full() const;
  Status add_one() const;

  std::array<int, 2> descriptors() const { return {in_.get(), out_.get()}; }

 private:
  Fd in_;
  Fd out_;
};

}  // namespace space::launcher
