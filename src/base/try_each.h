// Work on many things at once, where one's failure must not keep the rest from being tried.
#pragma once

#include <vector>

#include "base/tasks.h"

namespace space {

// Calls `work` with each item, on up to `width` threads, and gives the failure of the first that had one.
template <typename Item, typename Work>
Status try_each(const std::vector<Item>& items, size_t width, const Work& work) {
  std::vector<Status> outcomes(items.size());
  in_parallel(items.size(), width, [&](size_t i) { outcomes[i] = work(items[i]); });
  for (const Status& outcome : outcomes) TRY(outcome);
  return {};
}

}  // namespace space
