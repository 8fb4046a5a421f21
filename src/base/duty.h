// Background work that may fail at every turn for as long as an outage lasts.
#pragma once

#include "base/log.h"
#include "base/tasks.h"

namespace space {

// Does `work` once each period until dropped, and logs only the first of a run of failures.
class Duty {
 public:
  Duty(Duration period, std::string doing, std::function<Status()> work)
      : turns_(period, [what = std::move(doing), run = std::move(work), worked = true]() mutable {
          const Status done = run();
          if (std::exchange(worked, done.has_value())) log::if_failed(done, what);
        }) {}

 private:
  Periodic turns_;
};

}  // namespace space
