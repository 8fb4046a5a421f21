// What the agent does around each step of a template's build.
#pragma once

#include "base/files.h"
#include "protocol/build_steps.h"

namespace space::guest {

// For one thread at a time.
class StepBounds {
 public:
  Status begin(const protocol::BeginStep& request);
  Status end();

 private:
  Status mount_cache(const fs::path& folder, const fs::path& target);

  std::vector<fs::path> mounts_;
  std::vector<fs::path> made_for_mounts_;  // Each before those inside it.
};

}  // namespace space::guest
