// Automatic snapshots thin out as they age.
#pragma once

#include <vector>

#include "base/clock.h"

namespace space::snapshots {

// Which of one sandbox's automatic snapshots to let go, as indexes into `taken`, which is oldest first.
// The newest ten stay. Of the rest, one stays for every 5 minutes of the last hour, every hour of the last
// day and every day of the last week.
std::vector<size_t> thin_out(const std::vector<Timestamp>& taken, Timestamp at);

}  // namespace space::snapshots
