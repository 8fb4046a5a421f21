#include "snapshots/retention.h"

#include <algorithm>
#include <array>
#include <set>

namespace space::snapshots {
namespace {

struct Tier {
  Duration up_to_age;
  Duration one_per;
};

constexpr size_t kNewestKept = 10;
constexpr std::array<Tier, 3> kTiers = {{{1h, 5min}, {24h, 1h}, {7 * 24h, 24h}}};

}  // namespace

std::vector<size_t> thin_out(const std::vector<Timestamp>& taken, Timestamp at) {
  std::vector<size_t> dropped;
  // Slots are fixed in time and each keeps its oldest, so a survivor is not dropped as the clock moves.
  std::set<std::pair<const Tier*, int64_t>> filled;
  for (size_t i = 0; i + kNewestKept < taken.size(); ++i) {
    const Tier* tier =
        std::ranges::find_if(kTiers, [&](const Tier& t) { return at - taken[i] < t.up_to_age; });
    if (tier == kTiers.end() || !filled.emplace(tier, taken[i].time_since_epoch() / tier->one_per).second) {
      dropped.push_back(i);
    }
  }
  return dropped;
}

}  // namespace space::snapshots
