// Knows whether all that a VMM wrote to its disk has reached it.
//
// Linux reports a failed write-back once to each descriptor that was open at the time, and keeps the page as
// if it were clean. The VMM may swallow its report, so only a descriptor as old as the VM is sure to get one.
#pragma once

#include <mutex>

#include "runtime/runtime.h"

namespace space::runtime {

// Safe from any thread.
class DiskWatch {
 public:
  static std::optional<LostWrites> noted_loss(const fs::path& folder);

  Status open(const MachineSpec& spec);
  // So that a deleted disk is freed.
  void close();

  // Writes back what is dirty. Fails with corrupt, from then on and for later servers too, once any
  // write-back has failed.
  Status write_back();
  // The same, and commits it, so that an fsync which follows finds nothing to do.
  Status sync();

 private:
  Status write_with(Status (*write)(int file));

  std::mutex mutex_;
  std::shared_ptr<Fd> disk_;
  fs::path note_;
  std::string loss_;
};

}  // namespace space::runtime
