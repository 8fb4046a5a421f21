// Recent samples of what sandboxes use. Sampling is no activity, and wakes nothing.
#pragma once

#include <deque>

#include "sandboxes/state/node.h"

namespace space::sandboxes {

struct UsageSample {
  Timestamp at;
  uint32_t cpus = 0;
  double cpu_percent = 0;  // Of all its processors, since the sample before.
  protocol::Usage usage;
};

// It follows the sandboxes that have a lease, and any other from the first time that it is asked about.
class UsageHistory {
 public:
  explicit UsageHistory(Node& node);

  // Oldest first.
  std::vector<UsageSample> of(Sandbox& sandbox);

 private:
  struct Series {
    std::string machine_id;  // Of the last sample.
    std::deque<UsageSample> samples;
  };

  void sample_all();
  Status sample(Sandbox& sandbox);

  Node& node_;
  std::mutex mutex_;
  std::map<std::string, Series> series_;
  Periodic sampler_;
};

}  // namespace space::sandboxes
